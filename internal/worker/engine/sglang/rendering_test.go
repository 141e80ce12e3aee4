package sglang

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

// usageOf is read alike on every route.
func usageOf(prompt int) string {
	return fmt.Sprintf(`"usage":{"prompt_tokens":%d,"completion_tokens":1,"input_tokens":%[1]d,"output_tokens":1}`, prompt)
}

func TestNoTextComesOfACacheOfAnotherLength(t *testing.T) {
	const (
		counting = `{"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true}}`
		word     = "data: {\"text\":\"word\"}\n\n"
	)
	for _, c := range []struct {
		path, body, stream string
		tries              bool
	}{
		{"/v1/chat/completions", `{}`, "", false}, {"/v1/messages", `{}`, "", false}, {"/v1/responses", `{}`, "", false},
		{"/v1/chat/completions", counting, "data: {}\n\ndata: {\"text\":\"word\",USAGE}\n\n", false},
		{"/v1/chat/completions", counting, word + "data: {USAGE}\n\n", false},
		{"/v1/messages", `{"stream":true}`, "event: message_start\ndata: {\"message\":{USAGE}}\n\n" + word, false},
		{"/v1/chat/completions", `{"stream":true,"regex":"a","tool_choice":"required"}`, word, true},
		{"/v1/responses", `{"stream":true,"text":{"format":{}}}`, word, true},
		{"/v1/responses", `{"stream":true,"untried":true}`, word + "data: {\"response\":{USAGE}}\n\n", true},
	} {
		for _, own := range []int{7, 8, 9} {
			p := newTestPair(t, replies(200, "{"+usageOf(8)+"}"), func(_ context.Context, body jsonedit.Value) (int, string) {
				switch {
				case body.Get("stream").Bool():
					return 200, strings.ReplaceAll(c.stream, "USAGE", usageOf(own))
				case body.Get("regex")+body.Get("text")+body.Get("untried") != "", body.Get("tool_choice").Text() == "required":
					return 500, `{}`
				}
				return 200, `{"text":"word",` + usageOf(own) + "}"
			})
			events, err := p.run(t.Context(), c.path, c.body)
			what := fmt.Sprint(c, own)
			enginetest.WantEqual(t, what+" has text", strings.Contains(fmt.Sprint(events), "word"), own == 8)
			enginetest.WantEqual(t, what+" fails", err != nil, own != 8)
			enginetest.WantEqual(t, what+" has a trial", len(p.bodies[protocol.RoleDecode]) > 1, c.tries)
		}
	}
}

func TestATrialOfTheDayBeforeIsRepeated(t *testing.T) {
	midnight := time.Date(2030, 1, 10, 0, 0, 0, 0, time.FixedZone("Kathmandu", 5*3600+45*60))
	for before, agrees := range map[time.Duration]bool{0: false, time.Minute: true} {
		r := rendering{tried: 8, triedAt: midnight.Add(-before - time.Minute), trial: func(context.Context) int { return 9 }}
		enginetest.WantEqual(t, fmt.Sprint(before, " before midnight it agrees"), r.trialAgrees(t.Context(), 8, midnight.Add(-before)), agrees)
	}
}
