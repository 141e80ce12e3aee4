package scheduler

import (
	"fmt"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

func role(role protocol.Role) func(*fleet.Worker) {
	return func(w *fleet.Worker) { w.Role, w.Transfer = role, &protocol.Transfer{Kind: "engine 1", Alone: true} }
}

func notAlone(w *fleet.Worker) { w.Transfer.Alone = false }

func alwaysSplit(c *Config) { c.AlwaysSplit = true }

var prefills, decodes = role(protocol.RolePrefill), role(protocol.RoleDecode)

// legs is outcome, with the worker that prefills before it.
func (c *call) legs() string {
	if c.ended.Load() && c.lease != nil && c.lease.Prefill != nil {
		return c.lease.Prefill.Worker.Name + ">" + c.outcome()
	}
	return c.outcome()
}

func TestOnlyEqualsArePaired(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fleet.Worker)
		want   string
	}{
		"equal":              {func(*fleet.Worker) {}, "p>d"},
		"another engine":     {func(w *fleet.Worker) { w.Transfer.Kind = "engine 2" }, "d"},
		"other weights":      {serving("m", protocol.Weights{Stamp: "2", Measured: &protocol.Measurement{Text: "b"}}), "d"},
		"unmeasured weights": {serving("m", protocol.Weights{Stamp: "2"}), "d"},
		"another version":    {func(w *fleet.Worker) { w.WeightsVersion = "2" }, "d"},
		"another model":      {serving("other", protocol.Weights{Stamp: "1"}), "d"},
		"draining":           {state(protocol.StateDraining), "d"},
		"paused":             {func(w *fleet.Worker) { w.Paused = protocol.Asleep }, "d"},
		"for decoding too":   {func(w *fleet.Worker) { w.Role, w.Routes = protocol.RoleDecode, nil }, "d"},
	} {
		inBubble(t, alwaysSplit, func(t *testing.T, r *rig) {
			measured := &protocol.Measurement{Text: "a", Checkpoint: protocol.Checkpoint{ID: "a"}}
			r.join("d", 1, decodes, serving("m", protocol.Weights{Stamp: "1", Measured: measured}))
			r.join("p", 1, prefills, serving("m", protocol.Weights{Stamp: "2", Measured: measured}), c.change)
			expect(t, name, r.ask("a").legs(), c.want)
		})
	}
}

func TestAnAdapterIsPairedBeforeItIsMeasured(t *testing.T) {
	for path, want := range map[string]string{"/lora": "p>d", "/other": "d"} {
		inBubble(t, alwaysSplit, func(t *testing.T, r *rig) {
			loaded := func(path string) func(*fleet.Worker) {
				return func(w *fleet.Worker) {
					w.Models = append(w.Models, protocol.Model{ID: "tuned", Parent: "m", Weights: &protocol.Weights{Stamp: w.Name, AdapterPath: path}})
				}
			}
			r.join("d", 1, decodes, loaded("/lora"))
			r.join("p", 1, prefills, loaded(path))
			expect(t, path, r.ask("a", model("tuned")).legs(), want)
		})
	}
}

func TestEachWorkerOfARollingUpgradeKeepsToItsOwnKind(t *testing.T) {
	inBubble(t, alwaysSplit, func(t *testing.T, r *rig) {
		for _, kind := range []string{"old", "new"} {
			ofKind := func(w *fleet.Worker) { w.Transfer.Kind = kind }
			r.join(kind+"-p", 4, prefills, ofKind, notAlone)
			r.join(kind+"-d", 4, decodes, ofKind, notAlone)
		}
		seen := map[string]int{}
		for i := range 8 {
			seen[r.ask("a", prompt(fmt.Sprint(i))).legs()]++
		}
		expect(t, "the pairs", fmt.Sprint(seen), "map[new-p>new-d:4 old-p>old-d:4]")
	})
}

func TestARoleIsKeptWhileAnotherWorkerCanServe(t *testing.T) {
	inBubble(t, alwaysSplit, func(t *testing.T, r *rig) {
		r.join("p", 9, prefills)
		r.join("d", 3, decodes)
		expect(t, "a call that must be whole", r.ask("a", func(n *Need) { n.Whole = true }).legs(), "d")
		expect(t, "one that has failed on the prefill worker", r.ask("a", func(n *Need) { n.Disfavoured.StartIDs = []string{"p"} }).legs(), "d")
		expect(t, "any other", r.ask("a").legs(), "p>d")
		waiting := r.ask("a")
		expect(t, "with the decode worker full", fmt.Sprint(waiting.legs(), r.WaitingForPrefill()), "waitingmap[]")
		r.leave("d")
		expect(t, "with it gone", waiting.legs(), "p")
	})
}

func TestEnginesThatCannotServeAloneWaitForEachOther(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		r.join("d", 9, decodes, notAlone)
		first := r.ask("a", func(n *Need) { n.Whole = true })
		lone := r.View().Workers[0]
		expect(t, "alone", fmt.Sprint(first.legs(), r.WaitingForPrefill(), r.View().Ready()), "waitingmap[m:1] false")
		if !strings.Contains(lone.Reason, "no prefill worker") {
			t.Errorf("its reason is %q", lone.Reason)
		}
		r.join("p", 1, prefills, notAlone)
		expect(t, "with a partner", first.legs(), "p>d")

		second := r.ask("a")
		expect(t, "with that one full", fmt.Sprint(second.legs(), r.WaitingForPrefill()), "waitingmap[m:1]")
		first.lease.Prefill.Release(nil)
		r.settle()
		expect(t, "once the first prompt is computed", second.legs(), "p>d")
		r.release(first)
		r.release(second)
		for _, worker := range r.View().Workers {
			if books := worker.Account.Statement(); books.Requests != 0 || books.Total.QueuedTokens+books.Total.Prefills != 0 {
				t.Errorf("%s is left with %+v", worker.Name, books)
			}
		}
		r.leave("d")
		expect(t, "without a decode worker", fmt.Sprint(r.ask("a").legs(), r.WaitingForPrefill()), "waitingmap[]")
	})
}

func TestUnderLengthFitAPairHoldsWhatBothOfItsWorkersDo(t *testing.T) {
	for _, small := range []string{"p", "d"} {
		inBubble(t, byDefault, func(t *testing.T, r *rig) {
			r.bounds.Policy = fleet.LengthFit
			r.join("p", 1, prefills, notAlone)
			r.join("d", 1, decodes, notAlone)
			r.change(small, limit(512))
			expect(t, "the limit with a small "+small, fmt.Sprint(r.View().Model("m").Limit), "512")
		})
	}
}

func TestSuspectsShareNoPrefillEngine(t *testing.T) {
	inBubble(t, byDefault, func(t *testing.T, r *rig) {
		suspect := func(body string) func(*Need) { return func(n *Need) { n.Accused, n.Suspect = body, true } }
		r.join("p", 9, prefills, notAlone)
		r.join("d1", 9, decodes, notAlone)
		r.join("d2", 9, decodes, notAlone)
		first := r.ask("a", suspect("x"))
		second := r.ask("a", suspect("y"))
		expect(t, "beside the first", fmt.Sprint(first.lease.Prefill.Apart(), " ", second.legs()), "true waiting")
		r.release(first)
		expect(t, "after it", second.legs()[:3], "p>d")
	})
}

func TestAWorkerIsNotItsOwnPartner(t *testing.T) {
	inBubble(t, alwaysSplit, func(t *testing.T, r *rig) {
		r.join("x", 99, role(protocol.RoleAny))
		expect(t, "alone", r.ask("a").legs(), "x")
		r.join("y", 99, role(protocol.RoleAny))
		for range 20 {
			if legs := r.ask("a").legs(); legs != "x>y" && legs != "y>x" {
				t.Fatalf("a call went to %s", legs)
			}
		}
	})
}
