package fleet

import (
	"testing"
	"time"

	"flotilla/internal/protocol"
)

func TestUnderFitTheLimitIsTheLargestThatHasTheRoute(t *testing.T) {
	chat, own := protocol.Routes()[0], protocol.Route{Path: "/infill"}
	small, large := worker("small", ready, 512, "m"), worker("large", protocol.StateUnhealthy, 4096, "m")
	small.Routes, large.Routes = []protocol.Route{chat, own}, []protocol.Route{chat}
	for most, want := range map[int][3]int{0: {4096, 4096, 512}, 1000: {1000, 1000, 512}, 100: {100, 100, 100}} {
		view := new(View).Next([]*Worker{small, large, worker("leaving", protocol.StateDraining, 9000, "m")}, Bounds{Max: most, Policy: LengthFit}, time.Now())
		model := view.Model("m")
		if got := [3]int{model.Limit, view.LimitOn(model, chat), view.LimitOn(model, own)}; got != want {
			t.Errorf("under a cap of %d: %v, want %v", most, got, want)
		}
	}
}

func TestWhatALargerWorkerCanDoForASmallOne(t *testing.T) {
	chat := protocol.Routes()[0]
	like := func(name string, limit int) *Worker {
		w := worker(name, ready, limit, "m")
		w.Routes, w.ResumeGaps = []protocol.Route{chat}, []protocol.ResumeGap{{Streams: "some"}}
		w.Models[0].Weights = &protocol.Weights{Stamp: name, Declared: "1", Measured: &protocol.Measurement{}}
		return w
	}
	for name, c := range map[string]struct {
		change func(large *Worker)
		want   protocol.Larger
	}{
		"its like":          {func(*Worker) {}, protocol.LargerContinues},
		"unhealthy":         {func(w *Worker) { w.State = protocol.StateUnhealthy }, protocol.LargerContinues},
		"without gaps":      {func(w *Worker) { w.ResumeGaps = nil }, protocol.LargerContinues},
		"with another gap":  {func(w *Worker) { w.ResumeGaps[0].Streams = "others" }, protocol.LargerRestarts},
		"another engine":    {func(w *Worker) { w.Engine = "sglang" }, protocol.LargerRestarts},
		"other weights":     {func(w *Worker) { w.Models[0].Weights.Declared = "2" }, protocol.LargerRestarts},
		"draining":          {func(w *Worker) { w.State = protocol.StateDraining }, protocol.LargerAbsent},
		"without the route": {func(w *Worker) { w.Routes = nil }, protocol.LargerAbsent},
	} {
		small, large := like("small", 512), like("large", 4096)
		c.change(large)
		view := new(View).Next([]*Worker{small, large, like("equal", 512)}, Bounds{Policy: LengthFit}, time.Now())
		if got := view.LargerThan(small, "m", chat); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}
