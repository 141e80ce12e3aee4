package resume

import (
	"context"
	"errors"
	"io"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

type defaultFinder struct {
	resumer
	setting string
	err     error
}

func (f defaultFinder) HiddenDefault(context.Context, protocol.Dialect, *jsonedit.Object) (string, error) {
	return f.setting, f.err
}

func TestAHiddenDefaultEndsTheAnswer(t *testing.T) {
	for _, c := range []struct {
		setting           string
		err               error
		fails, wantUnsafe bool
	}{
		{},
		{setting: "repetition_penalty", fails: true, wantUnsafe: true},
		{err: engine.ErrDefaultsUnknown, fails: true, wantUnsafe: true},
		{err: io.ErrUnexpectedEOF, fails: true}, // another engine may do better
	} {
		deltas := appendTo(answer.Piece{PromptIDs: ids(0)}, appendRecord(nil, tagHead, "{}"))
		state, _ := Read(appendTo(answer.Piece{Text: vocabulary[5], IDs: ids(5)}, deltas))
		body, _ := jsonedit.Parse([]byte(`{"messages":[{"role":"user","content":"Q"}],"max_tokens":20}`))
		_, err := lengthen(t.Context(), limit.Request{Body: body, Dialect: protocol.DialectChat, Limit: 100}, Engine{
			Resumer: defaultFinder{resumer{takesIDs: true}, c.setting, c.err},
			Detokenize: func(_ context.Context, array jsonedit.Value) (text string, _ error) {
				for _, id := range readIDs(array) {
					text += vocabulary[id]
				}
				return text, nil
			},
		}, state, byIDs)
		if (err != nil) != c.fails || errors.As(err, new(*UnsafeError)) != c.wantUnsafe {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
