package vllm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"strings"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// maxAsks bounds the prefills of one call. A second finds the prompt cached, and so gives a fresh ticket.
const maxAsks = 2

var aboutLength = regexp.MustCompile(`max_model_len|context length`)

// sendSplit has the partner compute the prompt, and its own engine where that does not work out.
//
// A ticket only ever goes to the engine beside the very tokens that it was computed from. A stream that can
// be given those takes the ticket itself. Any other request follows a completion of one token that does, and
// finds the blocks in the prefix cache, as far as its own prompt has the same tokens.
func (v *adapter) sendSplit(ctx context.Context, request engine.Request) (engine.Call, error) {
	partner := request.Partner
	alone := func(outcome protocol.TransferOutcome) (engine.Call, error) {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		partner.Settle(protocol.Settlement{Outcome: outcome})
		return v.sendGuarded(ctx, request)
	}
	direct := v.takesTicket(request)
	prompt, splits := v.promptOf(request)
	if !splits || !direct && v.connector.forgets {
		return alone(protocol.TransferUnused)
	}
	e := v.connector.epochs.current()
	e.splits.Add(1)
	defer e.splits.Add(-1)
	t, outcome := v.obtain(ctx, partner, prompt)
	if outcome == protocol.TransferDone && (e.doubted.Err() != nil || t.isWithdrawn()) {
		v.giveBack(ctx, t.ticket)
		outcome = protocol.TransferDoubted
	}
	if outcome != protocol.TransferDone {
		return alone(outcome)
	}
	arrived := time.Now()
	answer, err := v.fetch(ctx, e, v.withTicket(request, t.ticket, direct), t)
	took := time.Since(arrived)
	// The engine itself gives back the ticket of a request that is too long, but not of one that it cannot read.
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered && engine.IsRefusal(err) && !aboutLength.Match(refusal.Body) {
		v.giveBack(ctx, t.ticket)
	}
	switch {
	case errors.Is(err, errDoubted):
		return alone(protocol.TransferDoubted)
	case direct && engine.IsRefusal(err): // the worker may send a fitted request
		return nil, err
	case err != nil:
		return alone(protocol.TransferFailed)
	case answer.failed || answer.broken:
		answer.Close()
		return alone(protocol.TransferFailed)
	}
	partner.Settle(protocol.Settlement{Outcome: protocol.TransferDone, Took: &took})
	var call engine.Call = answer
	if !direct {
		answer.Close()
		if call, err = v.sendGuarded(ctx, request); err != nil {
			return nil, err
		}
	}
	return newDecoded(call, request.Route.Dialect, t.usage), nil
}

// promptOf returns the chat or completion whose prompt is the request's, or false if it has to run whole.
func (v *adapter) promptOf(request engine.Request) (_ engine.Request, splits bool) {
	body, dialect := request.JSON, request.Route.Dialect
	if v.traits.Ranks > 1 && !v.traits.FollowsRank[dialect] {
		return request, false
	}
	switch translate := v.traits.AsChat[dialect]; {
	case dialect == protocol.DialectChat, dialect == protocol.DialectCompletion:
	case dialect == protocol.DialectVLLMGenerate:
		if options := body.Get("sampling_params"); options.Get("prompt_logprobs").IsSet() || engine.FirstOn(body, "features", "content_parts") != "" {
			return request, false
		}
		request = onRoute(request, completionPath, body.Select("model", "priority", "cache_salt"))
		request.JSON.Set("prompt", body.Get("token_ids"))
	case translate != nil:
		if dialect == protocol.DialectResponses {
			body = body.Clone()
			body.Set("store", jsonedit.False)
			body.Delete("request_id")
		}
		chat, err := translate(body)
		if err != nil {
			return request, false
		}
		request = onRoute(request, chatPath, chat)
	default:
		return request, false
	}
	// The engine computes the whole prompt for its log probabilities, and tokens do not show which media a cache is of.
	body = request.JSON
	whole := body.Get("prompt_logprobs").IsSet() || engine.FirstOn(body, "echo", "prompt_embeds", "prompt_logprob_token_ids") != "" ||
		engine.HasMedia(body) || body.Get(transferField).Get(outputIDsField).IsSet()
	return request, !whole
}

func onRoute(request engine.Request, path string, body *jsonedit.Object) engine.Request {
	request.Route, _, _ = protocol.FindRoute(path)
	request.Target, request.JSON = path, body
	return request
}

// takesTicket reports whether the request can be held to a ticket's tokens, and shows at once when it has their cache.
func (v *adapter) takesTicket(request engine.Request) bool {
	body := request.JSON
	if shown := body.Get("include_reasoning"); !body.Get("stream").Bool() || !body.Get("return_token_ids").Bool() || shown.IsSet() && !shown.Bool() {
		return false
	}
	dialect := request.Route.Dialect
	return dialect == protocol.DialectCompletion || dialect == protocol.DialectChat && v.takesChatIDs && !body.Get("return_prompt_text").Bool()
}

// withTicket returns the request that fetches the cache.
func (v *adapter) withTicket(request engine.Request, t ticket, direct bool) engine.Request {
	if direct {
		request.JSON = request.JSON.Clone()
	} else {
		request = onRoute(request, completionPath, request.JSON.Select("model", "priority", "cache_salt"))
		request.JSON.Set("max_tokens", "1")
	}
	if request.Route.Dialect == protocol.DialectChat {
		request.JSON.Set(transferField, t.params.With("prompt_token_ids", t.ids))
	} else {
		request.JSON.Set("prompt", t.ids)
		request.JSON.Set(transferField, t.params)
	}
	return request
}

// heldTicket is a ticket that the engine has yet to get.
type heldTicket struct {
	ticket
	// deadline is before the end of its lease. The clock was read before the lease could begin, so no two are compared.
	deadline  time.Time
	withdrawn <-chan struct{}
}

func (t heldTicket) isWithdrawn() bool {
	select {
	case <-t.withdrawn:
		return true
	default:
		return false
	}
}

// obtain returns a ticket with half of its lease left, or why there is none.
func (v *adapter) obtain(ctx context.Context, partner engine.Partner, prompt engine.Request) (heldTicket, protocol.TransferOutcome) {
	var usage jsonedit.Value // of the first prefill, which tells what was cached when the request came
	for range maxAsks {
		asked := time.Now()
		given, err := partner.Prefill(ctx, prompt)
		t, valid := decodeTicket(given.Body)
		if err != nil || !valid {
			return heldTicket{}, protocol.TransferNoTicket
		}
		if tokens, _ := t.usage.Get("prompt_tokens").Int(); tokens == 0 || tokens != strings.Count(string(t.ids), ",")+1 || !t.ids.IsArray() {
			v.giveBack(ctx, t)
			break
		}
		usage = cmp.Or(usage, t.usage)
		t.usage = usage
		held := heldTicket{t, asked.Add(t.delay + t.lease - t.lease/20), given.Withdrawn} // two clocks may run at different rates
		if ctx.Err() == nil && timeLeft(held.deadline, time.Now()) > t.lease/2 {
			return held, protocol.TransferDone
		}
		if v.giveBack(ctx, t); ctx.Err() != nil {
			break
		}
	}
	return heldTicket{}, protocol.TransferDoubted
}

// giveBack frees the blocks of a ticket before its lease ends. The engine does that for a request which it refuses.
func (v *adapter) giveBack(ctx context.Context, t ticket) {
	refused := jsonedit.Value(`{"prompt":[100],"max_tokens":2000000000,"min_tokens":2000000000}`).
		With("model", jsonedit.String(v.model)).With("cache_salt", jsonedit.String(rand.Text())).With(transferField, t.params)
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), defaultLease)
		defer cancel()
		_, _ = v.client.Fetch(ctx, completionPath, []byte(refused)) // or else the lease ends by itself
	}()
}

// fetch sends a request with a ticket, and returns at its first output. If ctx ends before, the engine
// keeps the request until then all the same, since only that shows that the fetch was in time.
func (v *adapter) fetch(ctx context.Context, e *epoch, request engine.Request, t heldTicket) (*begun, error) {
	type result struct {
		answer *begun
		err    error
	}
	results, end := make(chan result), e.expect(t.deadline)
	e.splits.Add(1) // it may outlast its caller
	go func() {
		answer, err := v.begin(context.WithoutCancel(ctx), e, request)
		// A connection that broke says nothing of what the engine still does.
		if _, answered := errors.AsType[*engine.StatusError](err); err == nil && answer.broken || err != nil && !answered && !engine.IsUnreachable(err) {
			e.doubt()
		}
		end()
		e.splits.Add(-1)
		select {
		case results <- result{answer, err}:
		case <-ctx.Done():
			if err == nil {
				answer.Close()
			}
		}
	}()
	for {
		select {
		case r := <-results:
			if r.err == nil {
				context.AfterFunc(ctx, r.answer.cancel)
			}
			return r.answer, r.err
		case <-t.withdrawn:
			t.withdrawn = nil
			e.doubt()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
