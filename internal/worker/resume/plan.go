package resume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/limit"
)

// Detokenizer returns the text of an array of ids, with any special tokens.
type Detokenizer func(ctx context.Context, ids jsonedit.Value) (string, error)

// Engine is what a continuation asks of the engine that will run it.
type Engine struct {
	engine.Resumer
	Count      limit.Counter
	Detokenize Detokenizer
	RenderChat func(ctx context.Context, request *jsonedit.Object) (string, error)
	// Complete returns the reply to a completion request.
	Complete func(ctx context.Context, request *jsonedit.Object) (jsonedit.Value, error)
}

// Way is how a continuation gives the engine the answer so far. Each is tried
// only if the engine's stream shows that the one before has not worked.
type Way int

// The ways, the most exact first.
const (
	// ByIDs sends the token ids, where there are some and the engine takes them.
	ByIDs Way = iota
	// ByTrimmedText leaves white space at the end for the engine to generate again,
	// because templates trim it and tokenizers join it to what follows.
	ByTrimmedText
	ByWholeText
)

type planner struct {
	request limit.Request // its Body becomes that of the continuation
	engine  Engine
	state   *State
	stops   stopStrings
	next    Continuation
}

// Plan works out how to continue an answer that is not Untouched, in the given
// way or a later one. It returns an *UnsafeError if none is sure to give a sound answer.
func Plan(ctx context.Context, request limit.Request, engine Engine, state *State, way Way) (*Continuation, error) {
	original := request
	request.Body = request.Body.Clone()
	p := &planner{request: request, engine: engine, state: state, stops: readStops(request.Body)}
	p.next = Continuation{Body: request.Body, PromptTokens: state.promptTokens, Finish: state.finish, reasoningField: state.reasoningField, detokenize: engine.Detokenize}
	p.next.inReasoning = len(state.reasoning) > 0 && len(state.text) == 0
	if p.next.PromptTokens == 0 {
		p.next.PromptTokens = len(state.context)
	}
	// An answer that was finished lacks only its usage, whatever it held.
	if state.finish != "" && len(state.context) > 0 {
		p.next.Carried = len(state.context) + len(state.ids) - p.next.PromptTokens
		return &p.next, nil
	}
	if state.opaque != "" {
		return nil, unsafe("the answer holds %s", state.opaque)
	}
	lag, linedUp := p.findLag(ctx)
	if setting := cmp.Or(state.obstacle, Obstacle(engine, request.Dialect, request.Body, state.output()+lag.unsent)); setting != "" {
		return nil, hindered(setting)
	}
	seesTokens := request.Body.Get("return_token_ids").Bool() || request.Body.Get("logprobs").Bool()
	var err error
	switch {
	case !linedUp && len(state.context) > 0 && p.stops.holdsBack():
		err = unsafe("text that the engine held back for a stop string is lost")
	case seesTokens && len(lag.ids) < len(state.ids):
		err = unsafe("tokens that were sent would be sent again")
	default:
		err = p.giveAnswer(ctx, original, lag, linedUp, way, way != ByWholeText && !seesTokens && state.finish == "")
	}
	if err != nil {
		return nil, err
	}
	startsAgain := p.next.Carried == 0 && state.output() == "" // so its parser has no place to lose
	if request.Dialect == protocol.DialectChat && !startsAgain {
		current := string(state.text)
		if p.next.inReasoning {
			current = string(state.reasoning)
		}
		p.next.parser = &parserWatch{framing: lag.framing, stops: p.stops, inReasoning: p.next.inReasoning, midText: strings.TrimSpace(current+lag.unsent) != ""}
	}
	p.next.unsent = lag.unsent
	p.settleLength(original)
	if err := p.settleStops(); err != nil {
		return nil, err
	}
	if !startsAgain && p.next.Finish == "" {
		if err := p.checkDefaults(ctx); err != nil {
			return nil, err
		}
	}
	return &p.next, p.checkSeed(ctx)
}

// giveAnswer puts the answer so far in the request, as exactly as the engine can take it.
func (p *planner) giveAnswer(ctx context.Context, original limit.Request, lag lag, linedUp bool, way Way, trim bool) error {
	noIDs := errors.New("its token ids are not known")
	if linedUp && way == ByIDs {
		if noIDs = p.continueFromIDs(lag); noIDs == nil {
			return nil
		}
	} else if linedUp {
		noIDs = errors.New("the engine did not go on from its token ids")
	}
	var err error
	switch body := p.request.Body; {
	case body.Get("return_token_ids").Bool():
		err = unsafe("the client has been sent token ids")
	case body.Get("truncate_prompt_tokens").IsSet():
		err = unsafe("the prompt would be truncated differently")
	case linedUp && p.request.Dialect == protocol.DialectChat && p.request.Traits.StreamsIDs[protocol.DialectChat]:
		err = p.continueFromRawText(ctx, original, lag, trim)
	default:
		err = p.continueFromText(ctx, original, lag.unsent, trim)
	}
	if refusal, ok := errors.AsType[*UnsafeError](err); ok {
		return unsafe("%s, and %v", refusal.Reason, noIDs)
	}
	return err
}

func (p *planner) continueFromIDs(lag lag) error {
	prompt := slices.Concat(p.state.context, lag.ids)
	if err := p.engine.SetPromptIDs(p.request.Dialect, p.request.Body, idArray(prompt)); err != nil {
		return err
	}
	p.request.Body.Delete("truncate_prompt_tokens") // the ids are what was left
	if p.request.Dialect == protocol.DialectChat {
		p.next.expected = prompt
	}
	p.next.Carried = len(prompt) - p.next.PromptTokens
	p.next.covered = p.state.output() + lag.unsent
	return nil
}

// settleLength gives the continuation what is left of the request's budget.
func (p *planner) settleLength(original limit.Request) {
	next := &p.next
	next.MaxTokens = original.MaxTokens(next.PromptTokens)
	left := next.MaxTokens - next.Carried
	if left <= 0 && next.Finish == "" {
		next.Finish = "length"
	}
	next.Body.Delete("max_completion_tokens")
	for _, alias := range p.request.Traits.BudgetAliases {
		next.Body.Delete(alias)
	}
	next.Body.Set("max_tokens", jsonedit.Int(left))
	if next.minTokens, _ = next.Body.Get("min_tokens").Int(); next.minTokens > 0 {
		next.Body.Set("min_tokens", jsonedit.Int(max(0, min(next.minTokens-next.Carried, left))))
	}
}

// settleStops finds a stop string that has been reached, and takes the matching
// over from the engine if one lies across the cut.
func (p *planner) settleStops() error {
	next, sent := &p.next, string(p.state.text)
	if next.inReasoning {
		sent = string(p.state.reasoning)
	}
	sent = sent[max(0, len(sent)-p.stops.longest):]
	if p.state.finish == "" && next.Carried > next.minTokens {
		reached := p.stops.starting(next.unsent)
		if at := slices.IndexFunc(p.stops.strings, func(stop string) bool { return strings.HasSuffix(sent, stop) }); p.stops.included && at >= 0 {
			reached = p.stops.strings[at]
		}
		if reached != "" {
			next.Finish, next.stopString, next.unsent = "stop", reached, ""
		}
	}
	if next.Finish != "" || p.stops.openEnd(sent+next.unsent) <= 0 {
		return nil
	}
	if next.inReasoning {
		return unsafe("a stop string may lie across the cut, inside the reasoning")
	}
	next.Body.Delete("stop")
	next.stopper = &stopper{stopStrings: p.stops, tail: sent, sent: len(sent)}
	next.unsent, _ = next.stopper.feed(next.unsent, false)
	return nil
}
