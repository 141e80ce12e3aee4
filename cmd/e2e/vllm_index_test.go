//go:build vllm

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// The tests of internal/protocol/prefix require of its chains what this requires of the engine's prompts.
func TestVLLMRendersWhatTheIndexCounts(t *testing.T) {
	edits, err := os.ReadFile("../../internal/protocol/prefix/testdata/edits.json")
	if err != nil {
		t.Fatal(err)
	}
	url := startVLLM(t, "VLLM_SCRIPTED_PYTHON_URL", "python", scriptedModel, countingFlags...).await(t)
	for path, c := range gjson.ParseBytes(edits).Map() {
		prompt := func(t *testing.T, request string) string {
			return post(t, url+path+"/render", `{"model":"`+scriptedModel+`",`+request[1:]).ok(t).get("token_ids").Raw
		}
		request := c.Get("request").Raw
		plain := prompt(t, request)
		for kind, same := range map[string]bool{"noise": true, "changes": false} {
			for name, edit := range c.Get(kind).Map() {
				t.Run(path+" "+name, func(t *testing.T) {
					expect(t, "the prompt is the same", prompt(t, strings.ReplaceAll(request, edit.Get("0").Str, edit.Get("1").Str)) == plain, same)
				})
			}
		}
	}
}
