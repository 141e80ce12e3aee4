package messages_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/codec/messages"
	"flotilla/internal/worker/engine"
)

func parse(t *testing.T, text jsonedit.Value) *jsonedit.Object {
	t.Helper()
	object := jsonedit.NewObject()
	if err := object.Load(text); err != nil {
		t.Fatal(err)
	}
	return object
}

const hi = jsonedit.Value(`{"model":"m","max_tokens":9,"stream":true,"messages":[{"role":"user","content":"Hi"}]}`)

func TestOnlyWhatIsKnownTranslates(t *testing.T) {
	translation := &messages.Engine{OwnMembers: []string{"own"}, Convert: func(request *jsonedit.Object, _ messages.Ways) (*jsonedit.Object, error) {
		return messages.NewChat(request, nil), nil
	}}
	translation.Measure = func(context.Context, protocol.Dialect, *jsonedit.Object) (string, error) { return "alike", nil }
	known, err := os.ReadFile("testdata/requests.json")
	if err != nil {
		t.Fatal(err)
	}
	for name, request := range jsonedit.Value(known).Members() {
		if _, err := translation.Translate(parse(t, request)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if chat, err := translation.Translate(parse(t, hi.With("own", "1").With("later", "null"))); err != nil || chat.Value() != `{"model":"m","max_tokens":9,"messages":[],"own":1}` {
		t.Errorf("with a member of the engine's own: %v, %v", chat, err)
	}
	for member, values := range map[string][]jsonedit.Value{
		"later":          {"1"},
		"max_tokens":     {"", "null", "0", `"9"`, "1.5"},
		"temperature":    {`"1"`},
		"stop_sequences": {`"a"`, `[""]`},
		"system":         {`[{"type":"image"}]`, "7"},
		"thinking":       {`{"type":"enabled"}`, `{"type":"enabled","budget_tokens":5}`, `{"type":"disabled","budget_tokens":2000}`, `{"type":"later"}`},
		"tools":          {`[{"type":"web_search_20250305","name":"web_search"}]`, `[{"name":"f"}]`, `[{"name":"f","input_schema":{},"defer_loading":1}]`},
		"tool_choice":    {`"auto"`, `{"type":"tool"}`},
		"output_config":  {`{"effort":"none"}`, `{"format":{"type":"json_schema"}}`},
		"messages": {"", `[7]`, `[{"role":"tool","content":"a"}]`, `[{"role":"user"}]`, `[{"role":"user","content":[]}]`, `[{"role":"user","content":"a","name":"b"}]`,
			`[{"role":"user","content":[{"type":"document"}]}]`, `[{"role":"user","content":[{"type":"thinking","thinking":"a"}]}]`,
			`[{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"search_result"}]}]}]`, `[{"role":"user","content":"a","output_config":{}}]`,
			`[{"role":"assistant","content":[{"type":"tool_use","name":"f","input":{}}]}]`},
	} {
		for _, value := range values {
			if _, err := translation.Translate(parse(t, hi.With(member, value))); err == nil || !strings.Contains(err.Error(), member) {
				t.Errorf("%s %s: %v", member, value, err)
			}
		}
	}
}

func TestAHabitIsFoundByTrialOnce(t *testing.T) {
	habit := &messages.Habit{Name: "it", Sample: hi, OtherWays: 2}
	for name, c := range map[string]struct {
		own         string // the figure of the engine's own route. Those of the three ways are a, b and b.
		failure     error
		measuresAll bool
		want        jsonedit.Value
		trials      int // in two translations
	}{
		"one way fits":         {own: "a", want: "0", trials: 1},
		"none fits":            {own: "c", trials: 1},
		"two have its count":   {own: "b", trials: 1},
		"two are the same":     {own: "b", measuresAll: true, want: "1", trials: 1},
		"the engine refuses":   {failure: &engine.StatusError{Status: http.StatusBadRequest}, trials: 1},
		"the engine is silent": {failure: errors.New("timeout"), trials: 2},
	} {
		trials := 0
		translation := &messages.Engine{
			MeasuresAll: c.measuresAll,
			Convert: func(_ *jsonedit.Object, way messages.Ways) (*jsonedit.Object, error) {
				return parse(t, `{"way":`+jsonedit.Int(way(habit))+`}`), nil
			},
			Measure: func(_ context.Context, dialect protocol.Dialect, request *jsonedit.Object) (string, error) {
				if way, isChat := request.Get("way").Int(); isChat {
					return "abb"[way : way+1], nil
				}
				trials++
				return c.own, c.failure
			},
		}
		for range 2 {
			if chat, err := translation.Translate(parse(t, hi)); (err != nil) != (c.want == "") || err == nil && chat.Get("way") != c.want {
				t.Errorf("%s: %v, %v", name, chat, err)
			}
		}
		if trials != c.trials {
			t.Errorf("%s: %d trials", name, trials)
		}
	}
}

func TestArgumentsAreSpelledAsByPython(t *testing.T) {
	const (
		input = `{ "é":"\u003c\/🙂\n\u007f\"","n":[1,2.50,1e3,1e16,0.00001,-0.0,123456789012345678901],"o":{},"half":"\ud83d","t":true}`
		want  = `{"\u00e9": "</\ud83d\ude42\n\u007f\"", "n": [1, 2.5, 1000.0, 1e+16, 1e-05, -0.0, 123456789012345678901], "o": {}, "half": "\ud83d", "t": true}`
	)
	if got := messages.PythonArguments(input).Text(); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
