package retry

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

var statuses = map[string]int{"served": 200, "refused": 400, "failed": 500, "busy": 429, "crashed": 502, "unsafe": 502}

var sources = map[string]Source{"queue": Queue, "no-worker": NoWorker, "no-fit": NoFit, "other-weights": OtherWeights}

// endOf reads a source, or "WORKER OUTCOME" and any of: a status, relayed, final, reweighted, suspect, overdue.
// A worker's kind is its first letter. The reply's body is the text.
func endOf(text string) End {
	words := strings.Fields(text)
	if source, ours := sources[words[0]]; ours {
		return End{Source: source, Reply: &protocol.End{Outcome: protocol.OutcomeDeclined, Status: 503, Body: []byte(text)}}
	}
	has := func(word string) bool { return slices.Contains(words, word) }
	reply := &protocol.End{Outcome: protocol.Outcome(words[1]), Status: 503, Body: []byte(text)}
	if status, usual := statuses[words[1]]; usual {
		reply.Status = status
	}
	for _, word := range words {
		_, _ = fmt.Sscan(word, &reply.Status) // most are no number
	}
	return End{
		Reply: reply, StartID: words[0], Kind: words[0][:1], Relayed: has("relayed"), Resumable: !has("final"),
		Reweighted: has("reweighted"), RoomForOthers: has("suspect"), Overdue: has("overdue"),
	}
}

func describe(d Decision) string {
	if d.Verdict == Stop {
		return "stop: " + string(d.Reply.Body)
	}
	advice := d.History.Advice()
	text := map[Verdict]string{Again: "again", Wait: "wait"}[d.Verdict]
	for _, list := range []struct {
		label string
		names []string
	}{{"not", advice.Barred}, {"rather not", advice.Disfavoured}, {"no kind", advice.BarredKinds}} {
		if len(list.names) > 0 {
			text += fmt.Sprint(", ", list.label, " ", list.names)
		}
	}
	if !advice.Patient {
		text += ", if one is ready"
	}
	return text
}

func TestScenarios(t *testing.T) {
	for name, script := range map[string]string{
		"a client's error is final": `
			a refused -> stop: a refused`,
		"an engine's error stands unless another can be asked": `
			a failed -> again, not [a], if one is ready
			b busy -> again, not [a b], if one is ready
			no-worker -> stop: b busy`,
		"split: an engine that failed one sequence is asked again": `
			a failed -> again, not [a], if one is ready
			b failed -> again, not [a b], if one is ready
			no-fit -> wait, rather not [a b]
			a served -> stop: a served`,
		"a crash is waited out, and reported if nobody comes": `
			a crashed -> again, not [a], if one is ready
			no-worker -> wait, rather not [a]
			a declined -> again, not [a], rather not [a], if one is ready
			no-worker -> wait, rather not [a]
			no-worker -> stop: a crashed`,
		"only failures spend the budget": `
			a handed_over -> again, not [a], if one is ready
			b full -> again, not [a], if one is ready
			b failed 502 -> again, not [a b], if one is ready
			c declined -> again, not [a b c], if one is ready
			d crashed -> again, not [a b c d], if one is ready
			e failed -> stop: e failed`,
		"a worker that always declines is no worker": `
			a declined -> again, not [a], if one is ready
			no-fit -> wait, rather not [a]
			a declined -> again, not [a], rather not [a], if one is ready
			no-fit -> wait, rather not [a]
			a declined -> again, not [a], rather not [a], if one is ready
			no-worker -> stop: no-worker`,
		"an engine without the route tells so": `
			a declined 404 -> again, not [a]
			no-fit -> stop: a declined 404`,
		"being turned back ends with the wait": `
			a declined overdue -> again, not [a], if one is ready
			b full overdue -> stop: b full overdue`,
		"a busy fleet does not hide what an engine did": `
			a crashed -> again, not [a], if one is ready
			queue -> stop: a crashed`,
		"two workers of a kind speak for it": `
			a1 failed relayed -> again, not [a1], if one is ready
			a2 unsafe relayed -> again, not [a2 a1], if one is ready
			a3 unsafe relayed -> again, not [a2 a3 a1], no kind [a], if one is ready
			no-fit -> wait, not [a2 a3], rather not [a1], no kind [a], if one is ready
			no-fit -> stop: a3 unsafe relayed`,
		"a stream that nobody can continue ends": `
			a crashed relayed final -> stop: a crashed relayed final`,
		"other weights explain a cut stream": `
			a crashed relayed -> again, not [a], if one is ready
			other-weights -> wait, rather not [a]
			other-weights -> stop: other-weights`,
		"a suspect waits for another router's": `
			a full suspect -> wait, rather not [a]
			a full suspect overdue -> stop: a full suspect overdue`,
	} {
		history := History{MaxFailures: 3, MaxWait: 2 * CoolOff, Split: strings.HasPrefix(name, "split:")}
		for line := range strings.Lines(strings.TrimSpace(script)) {
			end, want, _ := strings.Cut(strings.TrimSpace(line), " -> ")
			decision := Next(history, endOf(end))
			if history = decision.History; describe(decision) != want {
				t.Errorf("%s: after %q: %q, want %q", name, end, describe(decision), want)
			}
		}
	}
}

// Whatever workers do, a call that heeds the advice ends within its budget, and never goes on where it must not.
func TestEveryHistoryEnds(t *testing.T) {
	outcomes := []string{"failed", "failed 502", "busy", "crashed", "unsafe", "declined", "declined", "declined 404", "of_a_later_release"}
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		history := History{MaxFailures: 1 + random.IntN(5), MaxWait: time.Second, Split: random.IntN(2) == 0}
		failures, state := 0, ""
		for step := 0; ; step++ {
			advice := history.Advice()
			allowed := slices.DeleteFunc([]string{"a1", "a2", "a3", "b1"}, func(name string) bool {
				return slices.Contains(advice.Barred, name) || slices.Contains(advice.BarredKinds, name[:1])
			})
			end := endOf("no-fit")
			if len(allowed) > 0 {
				if random.IntN(8) == 0 {
					state += []string{" relayed", " relayed", " final", " reweighted"}[random.IntN(4)]
				}
				end = endOf(allowed[random.IntN(len(allowed))] + " " + outcomes[random.IntN(len(outcomes))] + state)
			}
			if ReachedEngine(end.Reply.Outcome) && end.Reply.Outcome != protocol.OutcomeUnsafe {
				failures++
			}
			decision := Next(history, end)
			if !reflect.DeepEqual(decision, Next(history, end)) || !reflect.DeepEqual(advice, history.Advice()) {
				t.Fatalf("seed %d: Next is not pure", seed)
			}
			if decision.Verdict == Stop {
				if decision.Reply == nil || decision.Reply.Status < 400 {
					t.Fatalf("seed %d: stopped with %+v", seed, decision.Reply)
				}
				break
			}
			if mustStop := failures >= history.MaxFailures || end.Relayed && (end.Reweighted || !end.Resumable); mustStop || step > 200 {
				t.Fatalf("seed %d: went on after %q, at step %d with %d failures", seed, end.Reply.Body, step, failures)
			}
			history = decision.History
		}
	}
}

func TestAFailureThatMayBeEithersKeepsTheNextAttemptFromBoth(t *testing.T) {
	reply := &protocol.End{Outcome: protocol.OutcomeFailed, Status: 503}
	advice := Next(History{MaxFailures: 3}, End{Reply: reply, StartID: "decodes", Partner: "prefills"}).History.Advice()
	if got := fmt.Sprint(advice.Barred, advice.Disfavoured, advice.Patient); got != "[decodes] [prefills] false" {
		t.Errorf("barred, disfavoured and patient: %s", got)
	}
}
