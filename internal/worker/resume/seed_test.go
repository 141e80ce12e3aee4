package resume

import (
	"context"
	"errors"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/limit"
)

func TestASeededAnswerGoesOnOnlyWhereItsRandomNumbersDo(t *testing.T) {
	for name, c := range map[string]struct {
		fields               string
		takesIDs, byPosition bool
		goesOn               bool
		sure                 bool
	}{
		"numbers by position":                   {`"seed":0`, true, true, true, false},
		"numbers that start again":              {`"seed":0`, true, false, false, false},
		"a model that leaves nothing to chance": {`"seed":0`, true, true, false, true},
		"an engine that cannot tell":            {`"seed":0`, false, true, false, false},
		"a seed at temperature 0":               {`"seed":7,"temperature":0`, true, false, true, false},
		"a seed with a single choice":           {`"seed":7,"top_k":1`, true, false, true, false},
		"the seed that means none":              {`"seed":-1`, true, false, true, false},
	} {
		body, _ := jsonedit.Parse([]byte(`{"prompt":"Q",` + c.fields + `}`))
		state, _ := Read(appendTo(answer.Piece{Text: "42"}, appendRecord(nil, tagHead, "{}")))
		_, err := lengthen(t.Context(), limit.Request{Body: body, Dialect: protocol.DialectCompletion, Limit: 100}, Engine{
			Resumer: resumer{takesIDs: c.takesIDs},
			Count:   func(context.Context, limit.Request) (int, error) { return 1, nil },
			Ask: func(_ context.Context, _ string, request *jsonedit.Object) (jsonedit.Value, error) {
				var drawn []int
				seed, _ := request.Get("seed").Int()
				if c.sure {
					seed = 0
				}
				for tokens, _ := request.Get("max_tokens").Int(); len(drawn) < tokens; {
					if drawn = append(drawn, 100*seed+len(drawn)); c.byPosition {
						drawn[len(drawn)-1] += request.Get("ids").Len()
					}
				}
				return `{"choices":[{"token_ids":` + jsonedit.Ints(drawn) + `}]}`, nil
			},
		}, state, byIDs)
		if c.goesOn && err != nil || !c.goesOn && !errors.As(err, new(*UnsafeError)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
