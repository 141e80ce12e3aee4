package limit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
)

// pooler is an engine with a token for each letter, and template tokens around each sequence.
type pooler struct {
	template int
	apart    bool // it embeds a query and a document each by itself
	trials   int
}

func (*pooler) count(_ context.Context, r Request) (int, error) {
	return len(r.Body.Get("prompt").Text()), nil
}

// sequences returns the length of each sequence that the model would read.
func (p *pooler) sequences(body []byte) (lengths []int) {
	query := gjson.GetBytes(body, "query")
	for _, text := range slices.Concat(gjson.GetBytes(body, "input").Array(), gjson.GetBytes(body, "documents").Array()) {
		if p.apart && query.Exists() {
			lengths = append(lengths, len(query.Str)+p.template, len(text.Str)+p.template)
		} else {
			lengths = append(lengths, len(query.Str)+len(text.Str)+p.template)
		}
	}
	return lengths
}

func (p *pooler) trial(_ context.Context, body *jsonedit.Object) (usage int, _ error) {
	p.trials++
	for _, length := range p.sequences(body.Bytes()) {
		usage += length
	}
	return usage, nil
}

func (p *pooler) check(t *testing.T, body string) error {
	r := requestOf(protocol.DialectPooling, body)
	r.Traits.ScoresApart = p.apart
	return r.CheckPooling(t.Context(), p.count, p.trial)
}

func TestPoolingIsRefusedExactlyIfASequenceIsOverTheLimit(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := &pooler{template: random.IntN(30), apart: random.IntN(2) == 0}
		text := func() jsonedit.Value {
			return jsonedit.String(strings.Repeat("a", max(1, []int{3, 3, 50, 100}[random.IntN(4)]-p.template+random.IntN(7)-4)))
		}
		texts := make([]jsonedit.Value, 1+random.IntN(5))
		for i := range texts {
			texts[i] = text()
		}
		body, isList := fmt.Sprintf(`{"input":%s}`, jsonedit.Array(texts...)), len(texts) > 1
		if random.IntN(2) == 0 {
			body, isList = fmt.Sprintf(`{"query":%s,"documents":%s}`, text(), jsonedit.Array(texts...)), isList && !p.apart
		}
		first := slices.IndexFunc(p.sequences([]byte(body)), func(length int) bool { return length > 100 })
		got := verdict(p.check(t, body))
		if strings.Contains(got, "contains") != (first >= 0) || got == "referred" || isList && first >= 0 && !strings.HasPrefix(got, fmt.Sprint("at index ", first)) {
			t.Fatalf("seed %d: got %q for sequences of %v\n%s", seed, got, p.sequences([]byte(body)), body)
		}
	}
}

func TestManyShortInputsCostOneTrial(t *testing.T) {
	p := &pooler{template: 5}
	if err := p.check(t, `{"input":[`+strings.Repeat(`"short",`, 500)+`"short"]}`); err != nil || p.trials != 1 {
		t.Errorf("%d trials: %v", p.trials, err)
	}
}

func TestInputsThatCannotBeCountedNeedAnEngineWithTheFleetsLimit(t *testing.T) {
	noUsage := func(context.Context, *jsonedit.Object) (int, error) { return 0, nil }
	for _, body := range []string{`{"unknown":"a"}`, `{"input":"a","text":"b"}`, `{"query":"a"}`, `{"input":[{"image":"x"}]}`} {
		for engineLimit, want := range map[int]string{100: "<nil>", 200: "referred"} {
			r := requestOf(protocol.DialectPooling, body)
			r.EngineLimit = engineLimit
			if got := verdict(r.CheckPooling(t.Context(), counting(1, nil), noUsage)); got != want {
				t.Errorf("%s on an engine of %d: got %q, want %q", body, engineLimit, got, want)
			}
		}
	}
}

func TestPoolingIsCutAndPaddedToTheFleetsLimit(t *testing.T) {
	const notCut = ""
	for body, want := range map[string]string{
		`{"input":"a"}`: notCut,
		`{"input":"a","truncate_prompt_tokens":-1}`:  `{"input":"a","truncate_prompt_tokens":100}`,
		`{"input":"a","truncate_prompt_tokens":101}`: `{"input":"a","truncate_prompt_tokens":100}`,
		`{"input":"a","truncate_prompt_tokens":7}`:   `{"input":"a","truncate_prompt_tokens":7}`,
		`{"texts":["a"]}`:                   `{"texts":["a"],"max_tokens":100}`,
		`{"texts":["a"],"max_tokens":7}`:    `{"texts":["a"],"max_tokens":7}`,
		`{"texts":["a"],"truncate":"NONE"}`: notCut,
		`{"texts":["a"],"query":"b"}`:       notCut,
	} {
		r, got := requestOf(protocol.DialectPooling, body), notCut
		if r.TruncatePooling() {
			t.Errorf("%s counts as cut on an engine that does not cut", body)
		}
		if r.Traits.Truncates = true; r.TruncatePooling() {
			got = string(r.Body.Bytes())
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
	for engineLimit, want := range map[int]string{100: "<nil>", 200: "referred"} {
		r := requestOf(protocol.DialectPooling, `{"padding":"max_length"}`)
		r.EngineLimit, r.Traits.Truncates = engineLimit, true
		if got := verdict(r.CheckPadding()); got != want {
			t.Errorf("padding on an engine of %d: got %q, want %q", engineLimit, got, want)
		}
	}
}
