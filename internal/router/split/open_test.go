package split

import (
	"strings"
	"testing"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func TestWhichEventsShowAChoice(t *testing.T) {
	for text, want := range map[string]bool{
		"":                         false,
		": keep-alive\n\n":         false,
		events(`{"choices":[]}`):   false,
		events(`[DONE]`):           false,
		events(`{"choices":[{}]}`): true,
		": keep-alive\n\n" + events(`{"choices":[]}`, `{"choices":[{}]}`): true,
	} {
		if got := HasChoice([]byte(text)); got != want {
			t.Errorf("%q: got %v", text, got)
		}
	}
}

func TestOpenersHaveTheHeadOfTheStreamAndNoOutput(t *testing.T) {
	const head, tail = `{"id":"r","model":"m","choices":[`, `,"logprobs":null,"finish_reason":null}]}`
	for choice, output := range map[string]string{
		`{"index":3,"text":"secret","finish_reason":"stop"}`:      `"text":""`,
		`{"index":3,"delta":{"content":"secret"}}`:                `"delta":{"role":"assistant"}`,
		`{"index":3,"delta":{"role":"model","content":"secret"}}`: `"delta":{"role":"model"}`,
	} {
		pattern := []byte(events(head + choice + `],"usage":{},"prompt_token_ids":[1]}`))
		if got, want := string(Openers(pattern, 1, 3)), events(head+`{"index":1,`+output+tail, head+`{"index":2,`+output+tail); got != want {
			t.Errorf("%s:\n got %q\nwant %q", choice, got, want)
		}
		if got := Openers(pattern, 3, 3); got != nil {
			t.Errorf("no choice needs an opener, but got %s", got)
		}
	}
}

func TestAnOpenedChoiceLosesItsRoleAndNothingElse(t *testing.T) {
	const before, after = `{"choices":[]}`, `{"choices":[{"delta":{"content":"role"}}]}`
	for first, want := range map[string]string{
		`{"choices":[{"delta":{"role":"assistant","content":"a"}}],"x":1}`: `{"choices":[{"delta":{"content":"a"}}],"x":1}`,
		`{"choices": [{"delta": {"content": "a"}}]}`:                       `{"choices": [{"delta": {"content": "a"}}]}`,
		`{"choices":[{"text":"a"}]}`:                                       `{"choices":[{"text":"a"}]}`,
	} {
		if got := string(WithoutRole([]byte(events(before, first, after)))); got != events(before, want, after) {
			t.Errorf("%s: got %q", first, got)
		}
	}
}
