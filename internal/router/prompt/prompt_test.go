package prompt

import (
	"fmt"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

func parse(t testing.TB, text string) *jsonedit.Object {
	body, err := jsonedit.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestDemand(t *testing.T) {
	for _, c := range []struct {
		dialect protocol.Dialect
		body    string
		want    string // sequences, prompt tokens, most output tokens
	}{
		{protocol.DialectCompletion, `{"prompt":[[1,2,3],[4,5]],"n":3,"max_tokens":7}`, "6 5 7"},
		{protocol.DialectChat, `{"messages":[{"role":"user","content":"ten bytes."}],"n":1e9}`, "16384 4 0"},
		{protocol.DialectPooling, `{"input":["four","more"]}`, "1 2 0"},
		{protocol.DialectTokenize, `{"prompt":"nothing to compute"}`, "1 0 0"},
	} {
		demand := Demand("m", "", c.dialect, parse(t, c.body))
		if got := fmt.Sprint(demand.Sequences, demand.Tokens(), demand.MaxTokens); got != c.want {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}
