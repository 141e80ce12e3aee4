package replay

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"flotilla/cmd/internal/bench/workload"
	"flotilla/worker/sim"
)

func play(t *testing.T, plan workload.Plan, o Options) Result {
	t.Helper()
	engine, err := sim.New(sim.Config{Instant: true, APIKey: "key"})
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	listener := httptest.NewServer(engine)
	defer listener.Close()
	server := Server{URL: listener.URL + "/v1/", APIKey: "key"}
	if server.Model, err = server.FirstModel(t.Context()); err != nil {
		t.Fatal(err)
	}
	result, err := Run(t.Context(), server, plan, o)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func turn(id uint64, prompt, output int) workload.Turn {
	return workload.Turn{Prompt: workload.Text{{ID: id, Tokens: prompt}}, OutputTokens: output}
}

func TestAWordIsATokenAndARefusalIsAnError(t *testing.T) {
	r := play(t, workload.Plan{Sessions: []workload.Session{
		{Turns: []workload.Turn{turn(1, 3000, 100)}},
		{Turns: []workload.Turn{turn(2, 5000, 1)}},
	}}, Options{})
	if r.Measured != 1 || r.PromptTokens != 3000+1 || r.OutputTokens != 100 || r.Errors != 1 || !strings.Contains(r.FirstError, "400") {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyTheFirstFailureIsTold(t *testing.T) {
	var told []error
	tooLong := workload.Session{Turns: []workload.Turn{turn(1, 5000, 1)}}
	r := play(t, workload.Plan{Sessions: []workload.Session{tooLong, tooLong}}, Options{FirstFailure: func(err error) { told = append(told, err) }})
	if r.Errors != 2 || len(told) != 1 || !strings.Contains(told[0].Error(), "maximum context length") {
		t.Errorf("of %d failures, it told of %v", r.Errors, told)
	}
}

func TestATurnCarriesTheRealAnswer(t *testing.T) {
	chat := workload.Plan{Chat: true, Sessions: []workload.Session{{Turns: []workload.Turn{turn(1, 10, 400), turn(2, 10, 1)}}}}
	// Nearly all that is sent is the first answer, which only the engine's own text can hit.
	if r := play(t, chat, Options{}); r.Measured != 2 || r.CacheHits == nil || *r.CacheHits < 0.8 {
		t.Errorf("got %+v", r)
	}
	if r := play(t, chat, Options{CutOff: true}); r.Sent != 1 {
		t.Errorf("sent %d turns, want only the one due before the cut-off", r.Sent)
	}
}

func TestOnlyAFinishedStreamSucceeds(t *testing.T) {
	const token = `data: {"choices":[{"text":"a"}]}` + "\n\n"
	for stream, succeeds := range map[string]bool{
		token + `data: {"choices":[{"finish_reason":"length"}]}` + "\n\ndata: [DONE]\n\n": true,
		token + `data: {"choices":[{"finish_reason":"abort"}]}` + "\n\ndata: [DONE]\n\n":  false,
		token + `data: {"error":{"message":"dead"}}` + "\n\ndata: [DONE]\n\n":             false,
		token: false,
	} {
		if _, err := readAnswer(strings.NewReader(stream), "text"); (err == nil) != succeeds {
			t.Errorf("%q: %v", stream, err)
		}
	}
}

func TestARoleIsNotAFirstToken(t *testing.T) {
	a, _ := readAnswer(strings.NewReader(`data: {"choices":[{"delta":{"role":"assistant","content":""}}]}`+"\n\n"), "delta.content")
	if !a.firstToken.IsZero() {
		t.Error("the role chunk was timed as a token")
	}
}

func TestFiguresLeaveOutTheWarmUpAndFailures(t *testing.T) {
	samples := []sample{{due: 0, end: time.Hour, output: 1, requested: 2}, {due: time.Minute, end: time.Hour, err: errors.New("refused")}}
	for i := range 100 {
		samples = append(samples, sample{due: time.Minute, firstToken: time.Second, end: time.Duration(100-i) * time.Second, prompt: 10})
	}
	r := summarize(samples, time.Second, new(0.2))
	if r.EndToEnd != (Latency{Mean: 50.5, P50: 50, P99: 99}) || r.Errors != 1 || r.Short != 1 || r.CacheHits != nil || len(r.Disturbances()) > 0 {
		t.Errorf("got %+v", r)
	}
	if (Target{EndToEndMean: time.Hour}).KeptBy(r) {
		t.Error("a run with a failure kept the target")
	}
	r.HostCPU, r.Lateness.P99 = new(0.9), 0.5
	if signs := r.Disturbances(); len(signs) != 2 {
		t.Errorf("a busy host and a late generator gave %q", signs)
	}
}

func TestTheSearchEndsJustUnderTheLimit(t *testing.T) {
	for _, guess := range []float64{1, 36, 37, 500} {
		rate, err := HighestRate(guess, 0.05, func(rate float64) (bool, error) { return rate <= 37, nil })
		if err != nil || rate > 37 || rate < 37/1.051 {
			t.Errorf("from %g: %g, %v", guess, rate, err)
		}
	}
	for _, always := range []bool{true, false} {
		if rate, err := HighestRate(1, 0.05, func(float64) (bool, error) { return always, nil }); err == nil {
			t.Errorf("found %g where there is no limit to find", rate)
		}
	}
}

func TestTheGapIsOverThePairsOfAllCountedAnswers(t *testing.T) {
	const s = time.Second
	r := summarize([]sample{
		{due: 0, gaps: []time.Duration{99 * s}},
		{due: s, gaps: withinPairs([]time.Duration{50 * s, s, 50 * s, 2 * s, 50 * s}, make([]bool, 6))},
		{due: s, gaps: withinPairs([]time.Duration{50 * s, 6 * s, 50 * s, 51 * s, 50 * s, 0}, []bool{4: true, 5: true, 6: false})},
		{due: s, gaps: []time.Duration{99 * s}, unpaired: true},
	}, s, nil)
	if r.Gap != (Latency{Mean: 3, P50: 2, P99: 6}) || len(r.Flags()) != 1 {
		t.Errorf("the gap is %+v, with the flags %q", r.Gap, r.Flags())
	}
}
