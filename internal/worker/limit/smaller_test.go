package limit

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"flotilla/internal/protocol"
)

func TestAWorkerOf50UnderALimitOf100(t *testing.T) {
	for _, c := range []struct {
		body   string
		prompt int
		mayTry bool
		want   string // the budget that the engine gets, or the length that is asked for
	}{
		{`{"max_tokens":40}`, 10, false, "40"},
		{`{"max_tokens":41}`, 10, false, "needs 51"},
		{`{"max_tokens":1000}`, 10, false, "needs 100"},
		{`{"max_tokens":5}`, 70, false, "needs 75"},
		{`{"max_tokens":5}`, 300, false, "needs 100"},
		{`{"max_tokens":5}`, OverEngineLimit, true, "needs 100"},
		{`{}`, 10, false, "needs 100"},
		{`{}`, 10, true, "40, cramped"},
		{`{}`, 70, true, "needs 72"},
		{`{"max_tokens":1}`, 49, false, "needs 51"}, // the engine may have cut the prompt to that
		{`{"max_tokens":5,"truncate_prompt_tokens":20}`, 300, false, "5"},
		{`{"max_tokens":5,"truncate_prompt_tokens":-1}`, 70, false, "needs 75"},
	} {
		request := requestOf(protocol.DialectChat, c.body)
		request.Traits.DefaultMaxTokens, request.Traits.Truncates, request.Traits.ClampsAtLimit, request.EngineLimit = nil, true, true, 50
		cramped, err := request.FitSmaller(t.Context(), func(context.Context, Request) (int, error) { return c.prompt, nil }, 50, c.mayTry)
		got := string(request.Body.Get("max_tokens"))
		if overflow, is := errors.AsType[*Overflow](err); is {
			got = fmt.Sprint("needs ", overflow.Length)
		} else if err != nil {
			got = err.Error()
		} else if cramped {
			got += ", cramped"
		}
		if got != c.want {
			t.Errorf("%s with a prompt of %d: %s, want %s", c.body, c.prompt, got, c.want)
		}
	}
}
