package sglang

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// dateStep divides the time of every midnight, in any zone.
const dateStep = 15 * time.Minute

var templated = []protocol.Dialect{protocol.DialectChat, protocol.DialectMessages, protocol.DialectResponses}

// rendering makes sure that a decode server's prompt is as long as the cache that it gets. Each server applies
// the chat template itself, so they can differ, as by the date, and SGLang would then go on from a cut or a padded
// cache. The decode server takes nothing but the length from its own prompt.
type rendering struct {
	dialect protocol.Dialect
	// trial is set for a stream that tells the length only at its end. It returns what our engine finds now, or 0.
	trial func(context.Context) int
	// tried is what it found at triedAt, before our engine had the request.
	tried   int
	triedAt time.Time
}

// newRendering comes before the request is sent.
func (s *adapter) newRendering(ctx context.Context, own engine.Request) rendering {
	r, body := rendering{dialect: own.Route.Dialect}, own.JSON
	counts := body.Get("stream_options").Get("continuous_usage_stats").Bool() && s.setup.Load().settings.ToolParser != "kimi_k3" // whose chunks have no usage
	if tellsLate := r.dialect == protocol.DialectResponses || r.dialect == protocol.DialectChat && !counts; !tellsLate || !body.Get("stream").Bool() {
		return r
	}
	own.JSON = limit.Request{Body: body, Dialect: r.dialect, Traits: s.Traits()}.OneToken()
	// A grammar would refuse the token that SGLang makes up in place of a prefill's.
	for _, field := range []string{"rid", "disagg_prefill_dp_rank", "response_format", "regex", "ebnf", "text"} {
		own.JSON.Delete(field)
	}
	if choice := body.Get("tool_choice"); choice.IsSet() && choice.Text() != "none" {
		own.JSON.Set("tool_choice", jsonedit.String("auto"))
	}
	r.trial = func(ctx context.Context) int {
		skipPrefill(own.JSON)
		answer, err := s.client.Send(ctx, own)
		if err != nil {
			return 0
		}
		defer answer.Close()
		reply, err := answer.Next()
		if err != nil {
			return 0
		}
		return r.lengthIn(reply)
	}
	r.triedAt = time.Now()
	r.tried = r.trial(ctx)
	return r
}

// verify comes once both servers have rendered the prompt, with the prefill server's usage. Unless the trial agrees
// with that, it reads ahead in the answer until this tells its length.
func (r rendering) verify(ctx context.Context, answer *pairedCall, delivered *metrics.Usage) error {
	if !slices.Contains(templated, r.dialect) {
		return nil
	} else if delivered == nil {
		return fmt.Errorf("%w: it does not tell the prompt's length", engine.ErrUnpaired)
	} else if r.trialAgrees(ctx, delivered.Prompt, time.Now()) {
		return nil
	}
	for i, size := 0, 0; size < maxAhead; i++ {
		if i == len(answer.ahead) {
			event, err := answer.Call.Next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
			answer.ahead = append(answer.ahead, event.Clone())
		}
		switch own := r.lengthIn(answer.ahead[i]); own {
		case 0:
			size += len(answer.ahead[i].Bytes())
		case delivered.Prompt:
			return nil
		default:
			return fmt.Errorf("%w: the prompt has %d tokens on the prefill server and %d on the decode server; give both the same chat template and time zone",
				engine.ErrUnpaired, delivered.Prompt, own)
		}
	}
	return errors.New("its answer does not tell the prompt's length")
}

// trialAgrees repeats the trial if our engine, whose clock may be a little off, may have begun a new day since.
func (r rendering) trialAgrees(ctx context.Context, delivered int, now time.Time) bool {
	const skew = 5 * time.Second
	sameDay := now.Add(skew).Truncate(dateStep).Equal(r.triedAt.Add(-skew).Truncate(dateStep))
	return r.trial != nil && r.tried == delivered && (sameDay || r.trial(ctx) == delivered)
}

// lengthIn returns 0 for an event that does not tell it.
func (r rendering) lengthIn(event *engine.Event) int {
	if event.JSON == nil {
		return 0
	}
	for _, reply := range []jsonedit.Value{event.JSON.Value(), event.JSON.Get("message"), event.JSON.Get("response")} {
		if usage := engine.ReadUsage(r.dialect, reply); usage != nil {
			return usage.Prompt
		}
	}
	return 0
}
