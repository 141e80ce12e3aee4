package resume

import (
	"fmt"
	"testing"

	"flotilla/internal/protocol/jsonedit"
)

func TestTheCacheFiguresOfAResumedAnswerFitItsPrompt(t *testing.T) {
	c := &Continuation{PromptTokens: 136, Held: 34}
	for engines, want := range map[[2]int]string{{16, 144}: "16 120", {160, 0}: "136 0", {144, 16}: "136 0", {16, 32}: "16 32"} {
		usage := fmt.Sprintf(`{"prompt_tokens":170,"prompt_tokens_details":{"cached_tokens":%d,"created_cache_tokens":%d}}`, engines[0], engines[1])
		details := c.Usage(jsonedit.Value(usage)).Get("prompt_tokens_details")
		if got := fmt.Sprint(details.Get("cached_tokens"), " ", details.Get("created_cache_tokens")); got != want {
			t.Errorf("%v became %s, want %s", engines, got, want)
		}
	}
}
