package limit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// shape is where a dialect has its prompt and its budget, as gjson paths.
type shape struct {
	dialect        protocol.Dialect
	prompt, budget string
}

var shapes = []shape{
	{protocol.DialectCompletion, "prompt", "max_tokens"},
	{protocol.DialectChat, "messages", "max_tokens"},
	{protocol.DialectChat, "messages", "max_completion_tokens"},
	{protocol.DialectMessages, "messages", "max_tokens"},
	{protocol.DialectResponses, "input", "max_output_tokens"},
	{protocol.DialectSGLangGenerate, "text", "sampling_params.max_new_tokens"},
	{protocol.DialectVLLMGenerate, "token_ids", "sampling_params.max_tokens"},
}

// body has a prompt of one token for each letter or id. budget may be "".
func (s shape) body(tokens int, budget jsonedit.Value) jsonedit.Value {
	prompt := jsonedit.String(strings.Repeat("a", tokens))
	if s.prompt == "token_ids" {
		prompt = jsonedit.Ints(make([]int, tokens))
	}
	field, inner, nested := strings.Cut(s.budget, ".")
	if nested && budget != "" {
		budget = jsonedit.Value("").With(inner, budget)
	}
	return jsonedit.Value("").With(s.prompt, prompt).With(field, budget)
}

func (s shape) count(_ context.Context, r Request) (int, error) {
	prompt := r.Body.Get(s.prompt)
	return len(prompt.Text()) + prompt.Len(), nil
}

type outcome struct{ prompt, output int }

var refused outcome

// generate is an engine whose model never stops by itself.
func (s shape) generate(r Request) outcome {
	body := gjson.ParseBytes(r.Body.Bytes())
	prompt, _ := s.count(context.Background(), r)
	if keep := body.Get("truncate_prompt_tokens"); keep.Exists() {
		prompt = min(prompt, map[bool]int{true: r.EngineLimit, false: int(keep.Int())}[keep.Int() == -1])
	}
	room := r.EngineLimit - prompt
	budget, hasDefault := r.Traits.DefaultMaxTokens[s.dialect]
	if !hasDefault {
		budget = room
	}
	for _, path := range []string{"max_tokens", s.budget} {
		if asked := body.Get(path); asked.Exists() && asked.Type != gjson.Null {
			budget = int(asked.Int())
		}
	}
	if room <= 0 || budget > room && !r.Traits.ClampsAtLimit {
		return refused
	}
	return outcome{prompt, min(budget, room)}
}

func TestTheOutcomeDependsOnTheFleetLimitAndNotOnTheEngines(t *testing.T) {
	const limit = 100
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 0))
		nearAnEdge := func() int { return []int{3, 50, limit, 2 * limit}[random.IntN(4)] + random.IntN(5) - 2 }
		s := shapes[random.IntN(len(shapes))]
		traits := engine.Traits{ClampsAtLimit: random.IntN(2) == 0, Truncates: true}
		prompt, budget, asked := nearAnEdge(), limit, jsonedit.Value("")
		if random.IntN(2) == 0 {
			budget = nearAnEdge()
			traits.DefaultMaxTokens = map[protocol.Dialect]int{s.dialect: budget}
		}
		if random.IntN(3) > 0 {
			budget = nearAnEdge()
			asked = jsonedit.Int(budget)
		}
		body := s.body(prompt, asked)
		if random.IntN(3) == 0 && (s.dialect == protocol.DialectChat || s.dialect == protocol.DialectCompletion) {
			keep := []int{-1, nearAnEdge()}[random.IntN(2)]
			body, prompt = body.With("truncate_prompt_tokens", jsonedit.Int(keep)), min(prompt, limit-1)
			if keep > 0 {
				prompt = min(prompt, keep)
			}
		}
		want := outcome{prompt, min(budget, limit-prompt)}
		if prompt >= limit {
			want = refused
		}

		for _, engineLimit := range []int{limit, limit + 1, 10 * limit} {
			r := requestOf(s.dialect, string(body))
			r.Traits, r.EngineLimit = traits, engineLimit
			got := refused
			if r.FitWithoutCounting() {
				got = s.generate(r)
			}
			if got == refused {
				if err := r.Fit(t.Context(), s.count); err == nil {
					got = s.generate(r)
				}
			}
			if got != want || got != refused && r.MaxTokens(got.prompt) != got.output {
				t.Fatalf("seed %d, engine limit %d: got %v, want %v, with a budget of %d\n%s\nbecame %s",
					seed, engineLimit, got, want, r.MaxTokens(got.prompt), body, r.Body.Bytes())
			}
		}
	}
}

func counting(tokens int, err error) Counter {
	return func(context.Context, Request) (int, error) { return tokens, err }
}

func TestWhatFitMakesOfABodyWithRoomForTenTokens(t *testing.T) {
	const chat, native = protocol.DialectChat, protocol.DialectSGLangGenerate
	for _, c := range []struct {
		dialect    protocol.Dialect
		body, want string
	}{
		{chat, `{ "max_tokens": 10, "other": 99 }`, `{ "max_tokens": 10, "other": 99 }`},
		{chat, `{}`, `{"max_tokens":10}`},
		{chat, `{"max_tokens":null}`, `{"max_tokens":10}`},
		{chat, `{"max_tokens":"50","min_tokens":20}`, `{"max_tokens":10,"min_tokens":10}`},
		{chat, `{"max_completion_tokens":5,"max_tokens":50}`, `{"max_completion_tokens":5,"max_tokens":10}`},
		{chat, `{"max_tokens":-5}`, `{"max_tokens":-5}`}, // for the engine to refuse
		{chat, `{"max_tokens":"many"}`, `{"max_tokens":"many"}`},
		{native, `{"sampling_params":{"max_new_tokens":null}}`, `{"sampling_params":{"max_new_tokens":10}}`},
		{native, `{"sampling_params":[{"max_new_tokens":5},{"max_new_tokens":50},{}]}`, `{"sampling_params":[{"max_new_tokens":5},{"max_new_tokens":10},{"max_new_tokens":10}]}`},
	} {
		r := requestOf(c.dialect, c.body)
		if err := r.Fit(t.Context(), counting(90, nil)); err != nil || string(r.Body.Bytes()) != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.body, r.Body.Bytes(), err, c.want)
		}
	}
	endless := requestOf(chat, `{"max_tokens":-1}`)
	endless.Traits.NegativeBudgetIsEndless = true
	if err := endless.Fit(t.Context(), counting(90, nil)); err != nil || endless.Body.Get("max_tokens") != "10" {
		t.Errorf("an endless budget became %s, %v", endless.Body.Bytes(), err)
	}
}

// verdict is a refusal's words about the prompt, or says what else an error is.
func verdict(err error) string {
	if _, refers := errors.AsType[*Referral](err); refers {
		return "referred"
	} else if refusal, refuses := errors.AsType[*apierror.Error](err); refuses {
		_, words, _ := strings.Cut(refusal.Error(), "your prompt ")
		words, _, _ = strings.Cut(words, " input tokens")
		return words
	}
	return fmt.Sprint(err)
}

func TestWhatFitSaysOfAPromptThatItCannotPass(t *testing.T) {
	long := string(jsonedit.Ints(make([]int, 120)))
	for _, c := range []struct {
		dialect protocol.Dialect
		body    string
		count   Counter
		want    string
	}{
		{protocol.DialectChat, `{}`, counting(100, nil), "contains 100"},
		{protocol.DialectChat, `{}`, counting(OverEngineLimit, nil), "contains at least 100"},
		{protocol.DialectCompletion, `{"prompt":[[1],` + long + `,[2]]}`, counting(0, errors.New("ids need no count")), "at index 1 contains 120"},
		{protocol.DialectResponses, `{"truncation":"auto"}`, counting(199, nil), "referred"},
		{protocol.DialectChat, `{}`, counting(0, errors.New("the engine is down")), "the engine is down"},
		{protocol.DialectChat, `{}`, counting(0, &engine.StatusError{Status: 400}), "<nil>"}, // the engine will refuse it in its own words
	} {
		r := requestOf(c.dialect, c.body)
		r.Traits.Truncates = true
		if got := verdict(r.Fit(t.Context(), c.count)); got != c.want {
			t.Errorf("%.40s: got %q, want %q", c.body, got, c.want)
		}
	}
}

func TestATrialAsksForOneTokenAndLeavesNothingBehind(t *testing.T) {
	const body = `{"input":"a","stream":true,"background":true,"request_id":"x","max_output_tokens":50,"min_tokens":9}`
	r := requestOf(protocol.DialectResponses, body)
	if got, want := string(r.OneToken().Bytes()), `{"input":"a","max_output_tokens":1,"min_tokens":1,"store":false}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := string(r.Body.Bytes()); got != body {
		t.Errorf("the request itself became %s", got)
	}
}
