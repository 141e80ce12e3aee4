package replay

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/worker/sim"
)

func TestMaxTokensTellsAnAnswersLengthOnlyIfAskedTo(t *testing.T) {
	turns := []workload.Turn{turn(1, 10, 1), turn(2, 10, 300)}
	chat := workload.Plan{Chat: true, Sessions: []workload.Session{{Turns: turns}}}
	completions := workload.Plan{Sessions: []workload.Session{{Turns: turns[:1]}, {Turns: turns[1:]}}}
	for _, test := range []struct {
		plan  workload.Plan
		exact bool
		want  []string
	}{
		{chat, false, []string{"[]", "[]"}},
		{completions, false, []string{"[600]", "[600]"}},
		{chat, true, []string{"[1,true]", "[300,true]"}},
		{completions, true, []string{"[1,true]", "[300,true]"}},
	} {
		engine, err := sim.New(sim.Config{Instant: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(engine.Close)
		seen := make(chan string, len(turns))
		listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body) // the engine refuses a part of one
			seen <- gjson.GetBytes(body, "[max_tokens,ignore_eos]").Raw
			r.Body = io.NopCloser(bytes.NewReader(body))
			engine.ServeHTTP(w, r)
		}))
		t.Cleanup(listener.Close)
		r, err := Run(t.Context(), Server{URL: listener.URL, Model: "flotilla-sim", ExactMaxTokens: test.exact}, test.plan, Options{})
		if err != nil || r.Measured != 2 || r.OutputTokens != 301 || r.Short+r.Long > 0 {
			t.Fatalf("chat %t, exact %t: got %+v, %v", test.plan.Chat, test.exact, r, err)
		}
		if got := slices.Sorted(slices.Values([]string{<-seen, <-seen})); !slices.Equal(got, test.want) {
			t.Errorf("chat %t, exact %t: max_tokens and ignore_eos were %v, want %v", test.plan.Chat, test.exact, got, test.want)
		}
	}
}

func TestAnAnswerThatOverrunsItsCueIsFlagged(t *testing.T) {
	if flags := summarize([]sample{{output: 3, requested: 2}}, 0, nil).Flags(); !slices.Equal(flags, []string{"1 long answers"}) {
		t.Errorf("got %q", flags)
	}
}
