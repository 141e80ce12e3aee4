package weights

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// Workers compare what they made of these inputs, so changing one takes a new protocol version.
const (
	variedText = "The Quick brown fox can't jump over 1,234,567.89 lazy dogs!\n\n\tif (x_y->z != 0xFF) {    return; }\r\n" +
		"Größe, déjà vu, привет, مرحبا, नमस्ते, 你好世界, こんにちは, 한국어 🙂 <think></think> <tool_call> <s> [INST] <|im_end|>"
	plainChat = `{"messages":[{"role":"user","content":" Hello "},{"role":"assistant","content":"Hi there"},{"role":"user","content":"Who are you?"}]}`
	toolChat  = `{"messages":[{"role":"system","content":"Be brief"},{"role":"user","content":"Is it cold?"}],"tools":[{"type":"function","function":` +
		`{"name":"weather","description":"Tells it","parameters":{"properties":{"city":{"type":"string"}},"type":"object"}}}]}`

	candidates   = 5 // the most that OpenAI's API gives
	greedyTokens = 8
)

// prompts can go on in many ways, so that the figures depend on much of the model. They
// are shorter than a block of a prefix cache, which may be left from other weights.
var prompts = []string{
	"The best thing about the", "Yesterday she bought a", "The next item on the list: old", "def compute(x):\n    return",
	"Er ging nach Hause und", "In 1987, the city of", "They were all very", "Here is a random noun:",
}

var (
	// ErrUnmeasurable is for an engine that generates nothing for us.
	ErrUnmeasurable = errors.New("its engine's weights cannot be measured")
	errRefused      = errors.New("the engine refused")
)

// gauge measures one model of an engine.
type gauge struct {
	adapter engine.Adapter
	told    engine.Weights
	model   string
	// atOnce is how many prompts are sent together. One at a time, an idle engine repeats
	// its figures exactly; all together, they wait only once in the queue of a busy one.
	atOnce int
	// known is the last measurement of this life of the engine, if any. Only the weights can have changed since.
	known *protocol.Measurement
}

func (g gauge) measure(ctx context.Context) (*protocol.Measurement, error) {
	m, err := g.weigh(ctx)
	if err != nil {
		return nil, err
	}
	if g.known != nil {
		m.Tokenizer, m.Template = g.known.Tokenizer, g.known.Template
		return m, nil
	}
	ids, err := g.tokenize(ctx, jsonedit.Value(`{}`).With("prompt", jsonedit.String(variedText)))
	if errors.Is(err, errRefused) {
		m.Template, err = g.chatLengths(ctx)
		return m, err
	} else if err != nil {
		return nil, err
	}
	m.Tokenizer = digest(ids)
	m.Template, err = g.template(ctx)
	return m, err
}

// weigh measures the weights alone, in the best way that the engine allows.
func (g gauge) weigh(ctx context.Context) (*protocol.Measurement, error) {
	if g.told.Blind {
		return &protocol.Measurement{Bytes: g.told.Bytes, Blind: true}, nil
	}
	completion := func(prompt jsonedit.Value) jsonedit.Value { return jsonedit.Value(`{}`).With("prompt", prompt) }
	var choices []jsonedit.Value
	var err error
	if g.known == nil || g.known.Likeliest != nil {
		choices, err = g.generate(ctx, "/v1/completions", 1, func(prompt jsonedit.Value) jsonedit.Value {
			return completion(prompt).With("logprobs", jsonedit.Int(candidates))
		})
	}
	m := &protocol.Measurement{Bytes: g.told.Bytes}
	if rows := likeliest(choices); err == nil && rows != nil {
		m.Likeliest, m.Precise = rows, g.told.MayBePrecise && !looksRounded(rows)
		return m, nil
	}
	if err == nil || errors.Is(err, errRefused) {
		choices, err = g.generate(ctx, "/v1/completions", greedyTokens, completion)
	}
	if errors.Is(err, errRefused) {
		choices, err = g.generate(ctx, "/v1/chat/completions", greedyTokens, func(prompt jsonedit.Value) jsonedit.Value {
			return jsonedit.Value(`{}`).With("messages", jsonedit.Array(jsonedit.Value(`{"role":"user"}`).With("content", prompt)))
		})
	}
	if errors.Is(err, errRefused) {
		return nil, ErrUnmeasurable
	} else if err != nil {
		return nil, err
	}
	var texts []string
	for _, choice := range choices {
		message := choice.Get("message")
		texts = append(texts, choice.Get("text").Text()+message.Get("reasoning").Text()+message.Get("reasoning_content").Text()+message.Get("content").Text())
	}
	if cmp.Or(texts...) == "" {
		return nil, ErrUnmeasurable
	}
	m.Text = digest(texts)
	return m, nil
}

// generate returns the greedy choice for each of the prompts.
func (g gauge) generate(ctx context.Context, path string, tokens int, request func(prompt jsonedit.Value) jsonedit.Value) ([]jsonedit.Value, error) {
	choices := make([]jsonedit.Value, len(prompts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(g.atOnce)
	for i, prompt := range prompts {
		group.Go(func() error {
			reply, err := g.ask(ctx, path, request(jsonedit.String(prompt)).With("temperature", "0").With("max_tokens", jsonedit.Int(tokens)))
			choices[i] = reply.Get("choices").First()
			if finish := choices[i].Get("finish_reason").Text(); err == nil && finish != "length" && finish != "stop" {
				err = fmt.Errorf("%s ended its answer with %.40q", path, finish)
			}
			return err
		})
	}
	return choices, group.Wait()
}

// ask returns errRefused if asking again is of no use.
func (g gauge) ask(ctx context.Context, path string, request jsonedit.Value) (jsonedit.Value, error) {
	if err := ctx.Err(); err != nil {
		return "", err
	}
	route, _, _ := protocol.FindRoute(path)
	if !slices.Contains(g.adapter.Traits().Routes, path) {
		return "", errRefused
	}
	body, err := jsonedit.Parse([]byte(request.With("model", jsonedit.String(g.model))))
	if err != nil {
		return "", err
	}
	reply, err := engine.Ask(ctx, g.adapter, engine.Request{Route: route, Target: path, Headers: engine.ProbeHeaders(), JSON: body})
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		if status := refusal.Status; status == http.StatusNotImplemented || status/100 == 4 && status != http.StatusTooManyRequests {
			return "", errRefused
		}
	}
	return reply, err
}

func (g gauge) tokenize(ctx context.Context, request jsonedit.Value) (ids []int, err error) {
	reply, err := g.ask(ctx, "/tokenize", request)
	if err == nil && (json.Unmarshal([]byte(reply.Get("tokens")), &ids) != nil || len(ids) == 0) {
		err = errRefused
	}
	return ids, err
}

// dates matches what a template may print of the day and the time.
var dates = regexp.MustCompile(`\s*\d+(st|nd|rd|th)?|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|\b[AP]M\b`)

// template hashes the prompts that chats become, but for any date. A refusal counts as an empty one.
func (g gauge) template(ctx context.Context) (string, error) {
	var rendered []string
	for _, chat := range []jsonedit.Value{plainChat, toolChat} {
		var reply jsonedit.Value
		ids, err := g.tokenize(ctx, chat)
		if err == nil {
			tokens, _ := json.Marshal(ids) // numbers always encode
			reply, err = g.ask(ctx, "/detokenize", jsonedit.Value(`{}`).With("tokens", jsonedit.Value(tokens)))
		}
		if err != nil && !errors.Is(err, errRefused) {
			return "", err
		}
		// Without the text the ids must do, date and all.
		rendered = append(rendered, cmp.Or(dates.ReplaceAllString(reply.Get("prompt").Text(), ""), fmt.Sprint(ids)))
	}
	return digest(rendered), nil
}

// chatLengths is all that shows of the template of an engine that does not tokenize.
func (g gauge) chatLengths(ctx context.Context) (string, error) {
	var lengths []jsonedit.Value
	for _, chat := range []jsonedit.Value{plainChat, toolChat} {
		reply, err := g.ask(ctx, "/v1/chat/completions", chat.With("max_tokens", "1"))
		if err != nil && !errors.Is(err, errRefused) {
			return "", err
		}
		lengths = append(lengths, reply.Get("usage").Get("prompt_tokens"))
	}
	return digest(lengths), nil
}

func digest[T ~string | int](parts []T) string {
	return fmt.Sprintf("%016x", xxhash.Sum64(fmt.Appendf(nil, "%#v", parts)))
}

// leastLogProb stands for any that is lower, which engines write in ways of their own.
const leastLogProb = -30

// likeliest reads the first token's log probabilities, as OpenAI's completions or its chats
// have them. It returns nil unless most choices have some: those of half a character may be left out.
func likeliest(choices []jsonedit.Value) [][]protocol.Candidate {
	rows, filled := make([][]protocol.Candidate, len(choices)), 0
	for i, choice := range choices {
		add := func(token string, value jsonedit.Value) {
			logProb, isNumber := value.Float()
			if !isNumber {
				logProb = leastLogProb
			}
			if len(rows[i]) < 2*candidates {
				rows[i] = append(rows[i], protocol.Candidate{Token: tokenKey(token), LogProb: float32(max(logProb, leastLogProb))})
			}
		}
		var byToken map[string]json.RawMessage
		_ = json.Unmarshal([]byte(choice.Get("logprobs").Get("top_logprobs").First()), &byToken) // it stays empty for the other form
		for token, value := range byToken {
			add(token, jsonedit.Value(value))
		}
		for entry := range choice.Get("logprobs").Get("content").First().Get("top_logprobs").Elements() {
			add(entry.Get("token").Text(), entry.Get("logprob"))
		}
		slices.SortFunc(rows[i], func(a, b protocol.Candidate) int {
			return cmp.Or(cmp.Compare(b.LogProb, a.LogProb), cmp.Compare(a.Token, b.Token))
		})
		filled += min(len(rows[i]), 1)
	}
	if filled <= len(choices)/2 {
		return nil
	}
	return rows
}

var word = regexp.MustCompile(`^[A-Za-z0-9]+$`)

// tokenKey tells words apart. All other tokens share a key, since engines differ in how
// they spell spaces, special tokens and parts of a character.
func tokenKey(token string) uint32 {
	if token = strings.TrimLeft(token, " Ġ▁"); !word.MatchString(token) {
		return 0
	}
	return uint32(xxhash.Sum64String(token))
}

// looksRounded reports whether the logits were of 16 bits. The log probabilities of one row
// then lie whole rounding steps apart, which in float32 one gap in twenty does by chance.
func looksRounded(rows [][]protocol.Candidate) bool {
	const finestStep, slack = 1.0 / 512, 0.025
	whole, all := 0, 0
	for _, row := range rows {
		for i := 1; i < len(row); i++ {
			if steps := float64(row[i-1].LogProb-row[i].LogProb) / finestStep; steps > 0 {
				if all++; math.Abs(steps-math.Round(steps)) < slack {
					whole++
				}
			}
		}
	}
	return 2*whole >= all
}
