package split

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

const (
	chat       = protocol.DialectChat
	completion = protocol.DialectCompletion
)

func planOf(t *testing.T, dialect protocol.Dialect, body string, maxSequences int) (*Plan, *apierror.Error) {
	t.Helper()
	object, err := jsonedit.Parse([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	return New(dialect, object, maxSequences)
}

func TestWhichRequestsAreSplit(t *testing.T) {
	const whole, refused = 0, -1
	for _, c := range []struct {
		dialect protocol.Dialect
		body    string
		parts   int
	}{
		{chat, `{}`, whole},
		{chat, `{"n":null}`, whole},
		{chat, `{"n":3}`, 3},
		{chat, `{"n":"3"}`, 3},
		{chat, `{"n":3.0}`, 3},
		{completion, `{"prompt":"a"}`, whole},
		{completion, `{"prompt":[1,2,3]}`, whole},
		{completion, `{"prompt":[1,2,3],"n":2}`, 2},
		{completion, `{"prompt":["a"]}`, 1},
		{completion, `{"prompt":["a","b"],"n":3}`, 6},
		{completion, `{"prompt":[[1],[2,3]]}`, 2},

		// What is malformed is the engine's to refuse.
		{chat, `{"n":0}`, whole},
		{chat, `{"n":-2}`, whole},
		{chat, `{"n":2.5}`, whole},
		{completion, `{"prompt":["a",[1]]}`, whole},
		{completion, `{"prompt":[["a"],["b"]]}`, whole},
		{completion, `{"prompt":[[1],[]]}`, whole},
		{completion, `{"prompt":[{},{}]}`, whole},

		// The engine has to see these sequences together.
		{chat, `{"n":2,"use_beam_search":true}`, whole},
		{completion, `{"prompt":"a","n":2,"best_of":3}`, whole},
		{completion, `{"prompt":["a","b"],"prompt_embeds":"AAAA"}`, whole},
		{protocol.DialectResponses, `{"n":2}`, whole},

		// The limit is 8 sequences, split or not.
		{chat, `{"n":8}`, 8},
		{chat, `{"n":9}`, refused},
		{chat, `{"n":1e30}`, refused},
		{completion, `{"prompt":["a","b","c"],"n":3}`, refused},
		{completion, `{"prompt":["a","b"],"best_of":5}`, refused},
		{protocol.DialectSGLangGenerate, `{"text":["a","b"],"sampling_params":{"n":5}}`, refused},
		{protocol.DialectSGLangGenerate, `{"text":["a","b"],"sampling_params":[{"n":5},{"n":5}]}`, refused},
		{protocol.DialectPooling, `{"n":9}`, whole},
	} {
		got := whole
		if plan, refusal := planOf(t, c.dialect, c.body, 8); refusal != nil {
			got = refused
		} else if plan != nil {
			got = plan.Parts()
		}
		if got != c.parts {
			t.Errorf("%s %s: got %d, want %d", c.dialect, c.body, got, c.parts)
		}
	}
}

// Samples with one seed would be copies of each other, and one with the seed -1 would have none.
func TestEachSampleHasASeedOfItsOwn(t *testing.T) {
	for seed, want := range map[string]string{
		`7`:                    `7 8 9`,
		`"7"`:                  `"7" 8 9`,
		`7.0`:                  `7.0 8 9`,
		`-2`:                   `-2 0 1`,
		`9007199254740993`:     `9007199254740993 9007199254740994 9007199254740995`,
		`"9007199254740993"`:   `"9007199254740993" 9007199254740994 9007199254740995`,
		`1e18`:                 `1e18 1000000000000000001 1000000000000000002`,
		`9223372036854775807`:  `9223372036854775807 -9223372036854775808 -9223372036854775807`,
		`18446744073709551000`: `18446744073709551000 18446744073709551001 18446744073709551002`,
		`-1`:                   `-1 -1 -1`,
		`null`:                 `null null null`,
		`1.5`:                  `1.5 1.5 1.5`,
		`"x"`:                  `"x" "x" "x"`,
	} {
		plan, _ := planOf(t, chat, `{"n":3,"seed":`+seed+`}`, 8)
		var seeds []string
		for part := range plan.Parts() {
			seeds = append(seeds, string(plan.Body(part).Get("seed")))
		}
		if got := strings.Join(seeds, " "); got != want {
			t.Errorf("seed %s: got %s, want %s", seed, got, want)
		}
	}
}

// complete is an engine that takes lists and n. A choice tells its prompt and its seed.
func complete(request string, firstIndex int) string {
	body := gjson.Parse(request)
	var choices []string
	var prompt, cached, output int
	for _, text := range body.Get("prompt").Array() {
		prompt, cached = prompt+len(text.Str), cached+len(text.Str)/2
		for sample := range max(body.Get("n").Int(), 1) {
			said := fmt.Sprint(text.Str, body.Get("seed").Int()+sample, body.Get("suffix").Str)
			output += len(said)
			choices = append(choices, fmt.Sprintf(`{"index":%d,"text":%q}`, firstIndex+len(choices), said))
		}
	}
	return fmt.Sprintf(`{"id":"r","choices":[%s],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}}`,
		strings.Join(choices, ","), prompt, output, prompt+output, cached)
}

func TestTheMergedPartsAreTheAnswerToTheWholeRequest(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		prompts := make([]jsonedit.Value, 1+random.IntN(5))
		for i := range prompts {
			prompts[i] = jsonedit.String(strings.Repeat([]string{"a", `"],`, "é"}[random.IntN(3)], random.IntN(9)))
		}
		request := fmt.Sprintf(`{"prompt":%s,"n":%d,"seed":%d,"suffix":"!","request_id":"x","rid":"x"}`, jsonedit.Array(prompts...), 1+random.IntN(4), random.IntN(1000))
		plan, _ := planOf(t, completion, request, 20)
		replies := make([][]byte, plan.Parts())
		for _, part := range random.Perm(plan.Parts()) {
			body := plan.Body(part)
			if body.Get("request_id").IsSet() || body.Get("rid").IsSet() {
				t.Fatalf("seed %d: parts share an id: %s", seed, body.Bytes())
			}
			replies[part] = []byte(complete(string(body.Bytes()), part))
		}
		if got, want := string(plan.Merge(replies)), complete(request, 0); got != want {
			t.Fatalf("seed %d: %s\n got %s\nwant %s", seed, request, got, want)
		}
	}
}

func TestAMergedUsageClaimsOnlyWhatEveryPartCounted(t *testing.T) {
	const counts = `"prompt_tokens":3,"completion_tokens":2,"total_tokens":5`
	const sums = `"prompt_tokens":3,"completion_tokens":4,"total_tokens":7`
	const reasoned = `{` + counts + `,"completion_tokens_details":{"reasoning_tokens":1}}`
	for _, c := range []struct{ one, other, want string }{
		{reasoned, reasoned, `{` + sums + `,"completion_tokens_details":{"reasoning_tokens":2}}`},
		{reasoned, `{` + counts + `,"completion_tokens_details":null}`, `{` + sums + `,"completion_tokens_details":null}`}, // as after a cut
		{reasoned, `null`, `null`},
	} {
		replies := [][]byte{[]byte(`{"choices":[],"usage":` + c.one + `}`), []byte(`{"choices":[],"usage":` + c.other + `}`)}
		for range 2 {
			if got := gjson.GetBytes((&Plan{N: 2}).Merge(replies), "usage").Raw; got != c.want {
				t.Errorf("%s: got %s, want %s", replies, got, c.want)
			}
			slices.Reverse(replies)
		}
	}
	if merged := (&Plan{N: 2}).Merge([][]byte{[]byte(`{"choices":[]}`), nil}); merged != nil {
		t.Errorf("a part without a reply gave %s", merged)
	}
}
