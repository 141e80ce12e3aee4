package cluster

import (
	"io"
	"os"
	"strings"
	"syscall"
)

// joinAdvice says what to do about a join that failed.
func joinAdvice(err error) string {
	// A seed's refusal is encrypted as the seed would have it, so these are our own
	// node's errors on reading it. memberlist has only their text to tell them by.
	switch text := err.Error(); {
	case strings.Contains(text, "no installed keys could decrypt"):
		return "a seed has another cluster secret and will be tried again; each side's first --cluster-secret must be among the other's. " +
			"A process that is given none uses its user's own, so the seed may be another user's: to share a fleet, give both the same --cluster-secret-file"
	case strings.Contains(text, "encryption is not configured"):
		return "a seed requires a cluster secret and will be tried again; give this process the fleet's --cluster-secret or --cluster-secret-file"
	case strings.Contains(text, "remote state is not encrypted"):
		return "a seed has no cluster secret and will be tried again; give both the same --cluster-secret, or this process --insecure as well"
	case mentions(err, errConfined):
		return "will not join a seed beyond loopback without a cluster secret; set --cluster-secret and --cluster-host, or pass --insecure on a network that you trust"
	case mentions(err, errHTTP) || strings.Contains(text, "read tcp") && mentions(err, os.ErrDeadlineExceeded):
		// An HTTP server is silent until it has read a line end.
		return "a seed does not answer in gossip and will be tried again; check that --join names the router's --gossip-port, and not its --port or --admin-port"
	case mentions(err, io.EOF) || mentions(err, syscall.ECONNRESET) || mentions(err, syscall.EPIPE):
		// A node of another cluster hangs up without a word.
		return "a seed hung up and will be tried again; check that --cluster-name and --cluster-secret are the same on both sides and that --join names the router's --gossip-port"
	}
	return "cannot reach a seed and will keep trying; start the router, or check --join against its --cluster-host and --gossip-port"
}

// mentions stands in for errors.Is, since memberlist flattens causes into text.
func mentions(err, cause error) bool {
	return strings.Contains(err.Error(), cause.Error())
}
