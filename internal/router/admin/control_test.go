package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
)

func TestWhichEnginesAControlCallReaches(t *testing.T) {
	r := newRig(t)
	workers := []*fakeWorker{
		r.start("a-rank0", protocol.Status{EngineID: "a"}), r.start("a-rank1", protocol.Status{EngineID: "a"}),
		r.start("b", protocol.Status{Models: []protocol.Model{{ID: "n"}, {ID: "lora"}}}), r.start("leaving", protocol.Status{}),
	}
	r.expect("POST /workers/leaving/drain", "", 204, "")
	calls := func() (count int) {
		for _, w := range workers {
			count += strings.Count(w.took(), "pause")
		}
		return count
	}
	for query, want := range map[string]string{
		"":                         `[["a-rank0","a-rank1"],["b"]]`,
		"model=m":                  `[["a-rank0","a-rank1"]]`,
		"model=lora":               `[["b"]]`,
		"worker=a-rank1":           `[["a-rank0","a-rank1"]]`,
		"worker=b&worker=leaving":  `[["b"],["leaving"]]`,
		"worker=b&model=n&model=m": `[["b"]]`,
	} {
		before := calls()
		reached := gjson.Get(r.expect("POST /control/pause?"+query, "", 200, ""), "results.#.workers")
		equal(t, query, reached.Raw, want)
		equal(t, query+": calls, one for each engine", calls()-before, len(reached.Array()))
	}
}

func TestAMistakenControlCallReachesNoEngine(t *testing.T) {
	r := newRig(t)
	w := r.start("a", protocol.Status{})
	for _, c := range []struct {
		path, body string
		status     int
		says       string
	}{
		{"pause?worker=a&worker=b", "", 404, "no worker named"},
		{"pause?worker=", "", 404, "no worker named"},
		{"pause?model=other", "", 404, "no worker to take"},
		{"pause?worker=%zz", "", 400, "malformed"},
		{"pause?worker=a;b", "", 400, "malformed"},
		{"own_route?workers=a", "", 400, "worker=NAME"},
		{"pause?mode=gently", "", 400, "abort, wait or keep"},
		{"pause", `{"mode":"keep"}`, 400, "from the query"},
		{"own_route", strings.Repeat("a", 101), 413, "--max-payload-size"},
	} {
		r.expect("POST /control/"+c.path, c.body, c.status, c.says)
	}
	equal(t, "orders", w.took(), "")
	r.expect("POST /control/own_route?worker=a&x=1", `{"y":2}`, 200, "")
	equal(t, "a sound call", w.took(), `own_route x=1 {"y":2}`)
}

func TestAControlCallSucceedsOnlyIfEveryEngineDid(t *testing.T) {
	const done, failed, unsupported = protocol.ControlDone, protocol.ControlFailed, protocol.ControlUnsupported
	r := newRig(t)
	workers := []*fakeWorker{r.start("a", protocol.Status{}), r.start("b", protocol.Status{})}
	for outcomes, status := range map[[2]protocol.ControlOutcome]int{
		{done, done}: 200, {done, failed}: 502, {unsupported, done}: 502, {unsupported, unsupported}: 501,
	} {
		for i, w := range workers {
			w.change(func() {
				w.result = protocol.ControlResult{Outcome: outcomes[i], Calls: []protocol.EngineCall{{Reply: []byte(`{"ok":1}`)}, {Reply: []byte("text")}}}
			})
		}
		for _, call := range []string{"POST /control/flush_cache", "POST /flush_cache"} {
			reply := r.expect(call, "", status, "")
			equal(t, call, gjson.Get(reply, "results.#.outcome").Raw, fmt.Sprintf("[%q,%q]", outcomes[0], outcomes[1]))
			equal(t, "the engine's replies", gjson.Get(reply, "results.0.calls.#.reply").Raw, `[{"ok":1},"text"]`)
		}
	}
	workers[1].close()
	r.expect("POST /control/pause", "", 502, "the worker gave no answer")
}
