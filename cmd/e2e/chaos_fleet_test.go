package e2e

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
)

// Every process of a storm has a loopback address to itself. Its ports are below
// the ephemeral range, so nothing takes them while it restarts.
const (
	stormGossipPort = "17946"
	stormLinkPort   = "17947"
	stormEnginePort = "17948"
)

// stormFleet is a fleet whose every part can be killed, restarted or cut off.
type stormFleet struct {
	t       *testing.T
	cluster string
	subnet  string
	// roles are dealt to the workers in turn. Without any, no engine has a connector.
	roles   []string
	routers [2]atomic.Pointer[stormRouter] // the latest life of each
	workers []*stormWorker
}

// stormRouter is one life of a router.
type stormRouter struct {
	*router
	retired atomic.Bool // clients send it nothing new
	killed  atomic.Bool
}

type stormWorker struct {
	name            string
	host            string
	flags           []string
	relay           *relay
	process, engine *process
}

func startStormFleet(t *testing.T, workers int, roles ...string) *stormFleet {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("needs Linux, for /proc and for all of 127.0.0.0/8")
	}
	f := &stormFleet{t: t, cluster: rand.Text(), roles: roles, subnet: fmt.Sprintf("127.%d.%d.", 1+mathrand.IntN(250), mathrand.IntN(256))}
	for i := range f.routers {
		f.startRouter(i)
	}
	for i := range workers {
		w := &stormWorker{name: fmt.Sprint("w", i), host: f.host(10 + i)}
		advertised := f.host(110 + i)
		w.relay = startRelay(t, advertised, w.host)
		w.flags = []string{
			"--engine-url", w.engineURL(), "--cluster-host", w.host,
			"--advertise-host", advertised, "--gossip-port", stormGossipPort, "--link-port", stormLinkPort, "--insecure",
		}
		if i%2 == 1 {
			// No answer outlasts the default deadline, so none would be handed over.
			w.flags = append(w.flags, "--drain-timeout", "200ms")
		}
		if roles != nil {
			w.flags = append(w.flags, "--role", roles[i%len(roles)])
		}
		f.startEngine(w)
		f.startWorker(w)
		f.workers = append(f.workers, w)
	}
	f.awaitWhole()
	return f
}

func (f *stormFleet) host(n int) string { return fmt.Sprint(f.subnet, 1+n) }

// startRouter starts a life of a router. The second has no --join, and the workers
// have only the first for a seed.
func (f *stormFleet) startRouter(i int) {
	flags := []string{"--cluster-host", f.host(i), "--gossip-port", stormGossipPort, "--insecure"}
	if i == 0 {
		flags = append(flags, "--join", f.host(1)+":"+stormGossipPort)
	}
	// One router splits all that it can, and the other what pays.
	if i == 0 && f.roles != nil {
		flags = append(flags, splitAll)
	}
	f.routers[i].Store(&stormRouter{router: startRouterOf(f.t, f.cluster, flags...)})
}

func (f *stormFleet) startWorker(w *stormWorker) {
	w.process = f.routers[0].Load().startWorker(w.name, w.flags...)
}

// startEngine makes an answer last a second or two, so that faults land inside answers.
func (f *stormFleet) startEngine(w *stormWorker) {
	flags := []string{"--host", w.host, "--port", stormEnginePort, "--step-time", "35ms"}
	if f.roles != nil { // and inside transfers
		flags = append(flags, "--kv-transfer-config", shortLease, "--kv-transfer-latency", "200ms")
	}
	w.engine = start(f.t, "sim", flags...)
}

func (w *stormWorker) engineURL() string { return "http://" + w.host + ":" + stormEnginePort }

// awaitWhole waits until every router lists every worker once, and as ready.
func (f *stormFleet) awaitWhole() {
	f.t.Helper()
	for i := range f.routers {
		r := f.routers[i].Load()
		// A link that the worker has given up on looks ready for a while. An order that
		// changes nothing shows that it works.
		for _, w := range f.workers {
			await(f.t, func() error {
				return differs("the status of an order to "+w.name, post(f.t, r.admin+"/workers/"+w.name+"/uncordon", "").status, http.StatusNoContent)
			})
		}
		r.awaitOnlyReady(len(f.workers))
	}
}

// awaitOnlyReady waits until the router lists this many workers, all of them ready.
func (r *router) awaitOnlyReady(count int) {
	r.t.Helper()
	await(r.t, func() error {
		listed := get(r.t, r.admin+"/workers")
		if len(listed.get("workers").Array()) != count || len(listed.get(`workers.#(state=="ready")#`).Array()) != count {
			return fmt.Errorf("want %d ready workers at %s: %s", count, r.gossip, listed.get("workers.#.[name,state,reason]").Raw)
		}
		return nil
	})
}
