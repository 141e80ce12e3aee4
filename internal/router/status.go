package router

import (
	"net/netip"
	"regexp"
	"strings"
	"time"

	"flotilla/internal/router/admin"
	"flotilla/internal/router/dispatch"
	"flotilla/internal/router/history"
)

// newStatus describes this router to its status page.
func newStatus(config Config, past *history.Recorder, apiAddr, gossipAddr string) admin.Status {
	api, _ := netip.ParseAddrPort(apiAddr) // both are being listened at
	gossip, _ := netip.ParseAddrPort(gossipAddr)
	// A wildcard is no address to call, and others reach this machine at that of its gossip.
	if api.Addr().IsUnspecified() {
		api = netip.AddrPortFrom(gossip.Addr(), api.Port())
	}
	scheme := "http://"
	if config.CertFile != "" {
		scheme = "https://"
	}
	return admin.Status{History: past, Started: time.Now(), APIURL: scheme + api.String(), Join: howToJoin(config, gossip), ResumeStreams: config.ResumeStreams}
}

func howToJoin(config Config, gossip netip.AddrPort) admin.Join {
	join := admin.Join{Command: "flotilla worker --join " + shellWord(gossip.String()), LocalOnly: gossip.Addr().IsLoopback()}
	if config.ClusterName != "flotilla" {
		join.Command += " --cluster-name " + shellWord(config.ClusterName)
	}
	switch {
	case config.Security.OfUser: // a worker of the same user finds the secret by itself
	case config.Security.Secrets != nil:
		join.Command += " --cluster-secret-file SECRET_FILE"
	default:
		join.Command += " --insecure"
	}
	return join
}

var plainWord = regexp.MustCompile(`^[\w.:/-]+$`)

// shellWord quotes text for a POSIX shell, if it needs it.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// loadOf returns a function that reads what the router has in hand.
func loadOf(dispatcher *dispatch.Dispatcher) func() history.Load {
	return func() (load history.Load) {
		for _, waiting := range dispatcher.Waiting() {
			load.Waiting += waiting
		}
		for _, waiting := range dispatcher.Scheduler.WaitingForPrefill() {
			load.WaitingForPrefill += waiting
		}
		load.Flowed = dispatcher.Collector.FlowedOutput()
		inEngines := 0
		for _, worker := range dispatcher.Fleet.View().Workers {
			account := worker.Account.Statement()
			if load.InFlight += account.Requests; account.Engine != nil && worker.Conn != nil {
				inEngines += account.Engine.Waiting
				load.EngineWaiting = &inEngines
			}
		}
		return load
	}
}
