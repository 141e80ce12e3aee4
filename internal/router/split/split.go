// Package split turns a request for several sequences into one request for each,
// and their replies back into one.
package split

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
	"flotilla/internal/protocol/jsonedit"
)

// Plan is the parts of a request. Part i is sample i%N of prompt i/N, and also
// choice i of the reply, as in vLLM.
type Plan struct {
	N       int
	Prompts []jsonedit.Value // of a completion; a chat has one prompt, which is not listed
	body    *jsonedit.Object
}

// New returns the plan of a request, or nil for one that goes to an engine whole.
// Either way it may have at most maxSequences.
func New(dialect protocol.Dialect, body *jsonedit.Object, maxSequences int) (*Plan, *apierror.Error) {
	if !dialect.Generates() {
		return nil, nil
	}
	n, valid := body.Get("n").Int()
	if !body.Get("n").IsSet() {
		n, valid = 1, true
	}
	bestOf, _ := body.Get("best_of").Int()
	nested, _ := body.Get("sampling_params").Get("n").Int()
	for options := range body.Get("sampling_params").Elements() { // SGLang takes one for each prompt
		own, _ := options.Get("n").Int()
		nested = max(nested, own)
	}
	if max(n, bestOf, nested, 1) > maxSequences/max(protocol.CountPrompts(dialect, body), 1) {
		return nil, apierror.New(http.StatusBadRequest,
			"`n` times the number of prompts is over the limit of %d sequences in one request, which the router's --max-sequences sets. Send several requests.",
			maxSequences).About("n").Because(apierror.ReasonTooLarge)
	}
	if dialect != protocol.DialectChat && dialect != protocol.DialectCompletion {
		return nil, nil
	}
	field, prompts := protocol.Prompts(dialect, body)
	isList := len(prompts) > 0 && prompts[0] != body.Get(field)
	if !valid || n < 1 || n == 1 && !isList || sequencesInteract(body) || isList && !isSoundList(body.Get(field), prompts) {
		return nil, nil
	}
	return &Plan{N: n, Prompts: prompts, body: body}, nil
}

// isSoundList reports whether each element is one prompt, and nothing lies between
// them. Any other list is left for the engine to refuse.
func isSoundList(list jsonedit.Value, prompts []jsonedit.Value) bool {
	return gjson.Valid(string(list)) && !slices.ContainsFunc(prompts, func(prompt jsonedit.Value) bool {
		_, startsWithID := prompt.First().Int()
		isIDs := startsWithID && !prompt.First().IsString()
		return prompt.IsString() != prompts[0].IsString() || !prompt.IsString() && !isIDs
	})
}

// sequencesInteract reports whether the engine needs to see all sequences together.
func sequencesInteract(body *jsonedit.Object) bool {
	bestOf, _ := body.Get("best_of").Int()
	return body.Get("use_beam_search").Bool() || bestOf > 1 || body.Get("prompt_embeds").IsSet()
}

// Parts returns the number of parts.
func (p *Plan) Parts() int { return p.N * max(len(p.Prompts), 1) }

// Body returns the request for one part.
func (p *Plan) Body(part int) *jsonedit.Object {
	body := p.body.Clone()
	body.Delete("n")
	if len(p.Prompts) > 0 {
		body.Set("prompt", p.Prompts[part/p.N])
	}
	if sample := part % p.N; sample > 0 {
		body.Set("seed", seedOf(body.Get("seed"), sample))
	}
	// Engines may refuse two running requests of one id.
	body.Delete("request_id")
	body.Delete("rid")
	return body
}

// seedOf adds a sample's number to the request's seed, or returns a value that is no seed as it is.
func seedOf(seed jsonedit.Value, sample int) jsonedit.Value {
	const none = -1
	digits := cmp.Or(seed.Text(), string(seed))
	if large, err := strconv.ParseUint(digits, 10, 64); err == nil && large > math.MaxInt64 {
		return jsonedit.Value(strconv.FormatUint(large+uint64(sample), 10))
	}
	first, err := strconv.ParseInt(digits, 10, 64)
	if number, ok := seed.Float(); err != nil && ok && number == math.Trunc(number) && math.Abs(number) < 1<<63 {
		first, err = int64(number), nil
	}
	if err != nil || first == none {
		return seed
	}
	next := first + int64(sample)
	if first < none && next >= none {
		next++
	}
	return jsonedit.Value(strconv.FormatInt(next, 10))
}
