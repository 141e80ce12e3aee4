package e2e

import (
	"fmt"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// freePorts returns the first of count free ports in a row.
func freePorts(t *testing.T, count int) int {
	t.Helper()
	for {
		last := int(portsTaken.Add(int64(count)))
		first, free := 12000+(last-count+1)%16000, 0
		for port := first; port < first+count; port++ {
			if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				_ = listener.Close()
				free++
			}
		}
		if free == count {
			return first
		}
	}
}

// awaitReady waits until these workers are ready, and no others are listed.
func (r *router) awaitReady(names ...string) {
	r.t.Helper()
	await(r.t, func() error {
		listed := get(r.t, r.admin+"/workers")
		if err := differs("workers", listed.get("workers.#").Int(), int64(len(names))); err != nil {
			return err
		}
		return differs("ready", fmt.Sprint(listed.get(`workers.#(state=="ready")#.name`).Array()), fmt.Sprint(names))
	})
}

func TestRanksTakeOverFixedPorts(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	// Neighbours, so that the ranks have to count past each other's ports.
	first := freePorts(t, 7)
	s := writeScript(t, "run", `note sim $$; exec $SIM --port "$PORT" --data-parallel-size $((2 + $(grep -c . "${0%/*}/sim") % 2))`)
	worker := r.startWorker("a", "--gossip-port", strconv.Itoa(first), "--link-port", strconv.Itoa(first+1), "--health-port", strconv.Itoa(first+2), "--", s.path)
	for life := range 3 {
		if life > 0 {
			_ = syscall.Kill(s.pids("sim")[life-1], syscall.SIGKILL)
		}
		r.awaitReady([]string{"a-rank0", "a-rank1", "a-rank2"}[:3-life%2]...)
		r.post(chatPath, chat("hi")).ok(t)
	}
	worker.stop()
}
