package limit

import (
	"context"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

func requestOf(dialect protocol.Dialect, body string) Request {
	object, _ := jsonedit.Parse([]byte(body))
	return Request{Body: object, Dialect: dialect, Limit: 100, EngineLimit: 200, Traits: engine.Traits{DefaultMaxTokens: map[protocol.Dialect]int{dialect: 16}}}
}

func TestOnlyTextsAndIDsFitUncounted(t *testing.T) {
	for body, fits := range map[string]bool{
		`{"prompt":"a"}`: true, `{"prompt":[1,2]}`: true, `{"prompt":["a",[1]]}`: true,
		`{"prompt":{"a":"b"}}`: false, `{"prompt":[{"a":"b"}]}`: false, `{"prompt":["a",1]}`: false, `{"prompt":[[1,"a"]]}`: false,
		`{"prompt":7}`: false, `{"prompt":"a","prompt_embeds":"AAAA"}`: false,
	} {
		if got := requestOf(protocol.DialectCompletion, body).FitWithoutCounting(); got != fits {
			t.Errorf("%s fits uncounted: %v", body, got)
		}
	}
}

func TestAMessageWithANullBudgetGetsTheRoomThatIsLeft(t *testing.T) {
	request := requestOf(protocol.DialectMessages, `{"max_tokens":null}`)
	err := request.Fit(t.Context(), func(context.Context, Request) (int, error) { return 10, nil })
	if got := request.Body.Get("max_tokens"); err != nil || got != "90" {
		t.Errorf("the budget is %s: %v", got, err)
	}
}
