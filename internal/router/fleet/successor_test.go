package fleet

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"flotilla/internal/protocol"
	"flotilla/internal/router/balance"
)

func TestWhoCanTakeOverFromADrainingWorker(t *testing.T) {
	chat, _, _ := protocol.FindRoute("/v1/chat/completions")
	weights := func(stamp, version string) *protocol.Weights {
		return &protocol.Weights{Stamp: stamp, Declared: version, Measured: &protocol.Measurement{}}
	}
	balancer := balance.New("", rand.New(rand.NewPCG(1, 1)))
	like := func(name string) *Worker {
		w := worker(name, ready, 1000, "m")
		w.StartID, w.Engine, w.Routes, w.Account = name, "vllm", []protocol.Route{chat}, balancer.NewAccount(name)
		w.Models[0].Weights = weights(name, "1")
		return w
	}
	for name, c := range map[string]struct {
		change            func(other *Worker)
		restarts, resumes bool
	}{
		"its like":           {func(*Worker) {}, true, true},
		"draining too":       {func(w *Worker) { w.State = protocol.StateDraining }, false, false},
		"unhealthy":          {func(w *Worker) { w.State = protocol.StateUnhealthy }, false, false},
		"cordoned":           {func(w *Worker) { w.State = protocol.StateExcluded }, false, false},
		"paused":             {func(w *Worker) { w.Paused = protocol.Paused }, false, false},
		"another model":      {func(w *Worker) { w.Models[0].ID = "n" }, false, false},
		"a smaller limit":    {func(w *Worker) { w.MaxModelLen = 999 }, false, false},
		"without the route":  {func(w *Worker) { w.Routes = nil }, false, false},
		"other weights":      {func(w *Worker) { w.Models[0].Weights = weights("b", "2") }, true, false},
		"unmeasured weights": {func(w *Worker) { w.Models[0].Weights.Measured = nil }, true, false},
		"another engine":     {func(w *Worker) { w.Engine = "sglang" }, true, false},
		"with resume gaps":   {func(w *Worker) { w.ResumeGaps = []protocol.ResumeGap{{}} }, true, false},
	} {
		// The view may be older than the drain, and still show the worker as ready.
		leaving, other := like("a"), like("b")
		c.change(other)
		view := new(View).Next([]*Worker{leaving, other}, Bounds{}, time.Now())
		offer := protocol.Offer{Model: "m", Route: chat, Limit: 1000}
		restarts := view.successor(leaving, &offer) != nil
		offer.Begun, offer.Weights = true, leaving.WeightsOf("m")
		if resumes := view.successor(leaving, &offer) != nil; restarts != c.restarts || resumes != c.resumes {
			t.Errorf("%s: restarts %v and resumes %v, want %v and %v", name, restarts, resumes, c.restarts, c.resumes)
		}
	}
}

func TestABegunStreamHasNoSuccessorWhileItsWorkerIsTied(t *testing.T) {
	f, balancer := New(Config{Registry: prometheus.NewRegistry()}), balance.New("", rand.New(rand.NewPCG(1, 1)))
	chat := protocol.Routes()[0]
	var workers []*Worker
	for _, name := range []string{"a", "b"} {
		w := worker(name, ready, 1000, "m")
		w.StartID, w.Routes, w.Account = name, []protocol.Route{chat}, balancer.NewAccount(name)
		workers = append(workers, w)
	}
	f.view.Store(new(View).Next(workers, Bounds{}, time.Now()))
	leaving := &peer{Worker: *workers[0]}
	leaving.peer = leaving
	successor := func(begun bool) string {
		relief, _ := f.reliefFor(leaving, protocol.Encode(&protocol.Offer{Model: "m", Route: chat, Begun: begun}))
		return relief.Successor + ";"
	}
	untie := f.Tie(workers[0])
	got := successor(true) + successor(false)
	if untie(); got+successor(true) != ";b;b;" {
		t.Errorf("tied, not begun, and untied: %s", got+successor(true))
	}
}
