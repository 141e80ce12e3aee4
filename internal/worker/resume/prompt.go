package resume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/limit"
)

// way is how a longer prompt holds the answer so far.
type way int

// The ways, the most exact first.
const (
	// byIDs sends the token ids, where there are some and the engine takes them.
	byIDs way = iota
	// byTrimmedText leaves white space at the end for the engine to generate again,
	// because templates trim it and tokenizers join it to what follows.
	byTrimmedText
	byWholeText
)

// planner makes one Continuation.
type planner struct {
	request limit.Request // its Body becomes that of the continuation
	engine  Engine
	state   *State
	stops   stopStrings
	next    Continuation
	// promptLength is that of the continuation's prompt, if it was counted.
	promptLength int
}

func newPlanner(request limit.Request, engine Engine, state *State) *planner {
	request.Body = request.Body.Clone()
	return &planner{request: request, engine: engine, state: state, stops: readStops(request.Body), next: Continuation{
		Body: request.Body, PromptTokens: state.promptTokens, whole: state.clone(), demands: readDemands(request),
		inReasoning: len(state.reasoning) > 0 && len(state.text) == 0, reasoningField: state.reasoningField, detokenize: engine.Detokenize,
	}}
}

// lengthenPrompt plans to put the answer so far at the end of the prompt, in the given way or a later one.
func (p *planner) lengthenPrompt(ctx context.Context, original limit.Request, way way) (*Continuation, error) {
	state := p.state
	if len(state.calls) > 0 {
		return nil, unsafe("a tool call has begun")
	}
	lag, linedUp := p.findLag(ctx)
	if setting := cmp.Or(state.obstacle, p.promptObstacle(lag.unsent)); setting != "" {
		return nil, hindered(setting)
	}
	var err error
	switch seesTokens := seesTokens(original); {
	case !linedUp && len(state.context) > 0 && p.stops.holdsBack():
		err = unsafe("text that the engine held back for a stop string is lost")
	case seesTokens && len(lag.ids) < len(state.ids):
		err = errTokensTwice
	default:
		err = p.giveAnswer(ctx, original, lag, linedUp, way, way != byWholeText && !seesTokens)
	}
	if err != nil {
		return nil, err
	}
	startsAgain := p.next.Held == 0 && state.words() == "" // so its parser has no place to lose
	if original.Dialect == protocol.DialectChat && !startsAgain {
		current := string(state.text)
		if p.next.inReasoning {
			current = string(state.reasoning)
		}
		p.next.parser = &parserWatch{framing: lag.framing, stops: p.stops, inReasoning: p.next.inReasoning, midText: strings.TrimSpace(current+lag.unsent) != ""}
	}
	p.next.unsent = lag.unsent
	p.settleLength(original)
	if err := p.settleStops(slices.Concat(state.context, lag.ids)); err != nil {
		return nil, err
	}
	if !startsAgain && p.next.Finish == "" {
		if err := p.checkDefaults(ctx); err != nil {
			return nil, err
		}
	}
	return &p.next, p.checkSeed(ctx)
}

// countPrompt makes sure that the original request's prompt tokens are known.
func (p *planner) countPrompt(ctx context.Context, original limit.Request) (err error) {
	if p.next.PromptTokens == 0 {
		p.next.PromptTokens, err = p.engine.Count(ctx, original)
	}
	if err == nil && p.next.PromptTokens >= original.Limit {
		return unsafe("its prompt is over the limit of the engine that took it over")
	}
	return err
}

// giveAnswer puts the answer so far in the request, as exactly as the engine can take it.
func (p *planner) giveAnswer(ctx context.Context, original limit.Request, lag lag, linedUp bool, way way, trim bool) error {
	noIDs := errors.New("its token ids are not known")
	if linedUp && way == byIDs {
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
	if err := p.engine.SetPromptIDs(p.request.Dialect, p.request.Body, jsonedit.Ints(prompt)); err != nil {
		return err
	}
	p.request.Body.Delete("truncate_prompt_tokens") // the ids are what was left
	if p.request.Dialect == protocol.DialectChat {
		p.next.expected = prompt
	}
	p.next.Held = len(prompt) - p.next.PromptTokens
	p.next.covered = p.state.words() + lag.unsent
	return nil
}

// settleLength gives the continuation what is left of the request's budget.
func (p *planner) settleLength(original limit.Request) {
	next := &p.next
	left := min(original.MaxTokens(next.PromptTokens)-next.Held, original.Limit-p.promptLength)
	if next.Fitted = true; left <= 0 {
		next.Finish = "length"
	}
	next.Body.Delete("max_completion_tokens")
	for _, alias := range p.request.Traits.BudgetAliases {
		next.Body.Delete(alias)
	}
	next.Body.Set("max_tokens", jsonedit.Int(left))
	if next.minTokens, _ = next.Body.Get("min_tokens").Int(); next.minTokens > 0 {
		next.Body.Set("min_tokens", jsonedit.Int(max(0, min(next.minTokens-next.Held, left))))
	}
}

// settleStops finds a stop string that has been reached, and takes the matching
// over from the engine if one lies across the cut. ids are those up to the cut, if they are known.
func (p *planner) settleStops(ids []int) error {
	next, sent := &p.next, string(p.state.text)
	if next.inReasoning {
		sent = string(p.state.reasoning)
	}
	sent = sent[max(0, len(sent)-p.stops.longest):]
	if next.Held > next.minTokens {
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
	} else if !next.Body.Get("tools").IsEmpty() { // the worker does not see the raw text of a call, and the engine's stop strings do
		return unsafe("a stop string may lie across the cut, and a tool call may follow")
	}
	next.Body.Delete("stop")
	next.stopper = &stopper{stopStrings: p.stops, tail: sent, sent: len(sent)}
	if len(ids) > 0 {
		next.stopper.ids, next.stopper.detokenize = ids[max(0, len(ids)-p.stops.longest):], p.engine.Detokenize
	}
	next.unsent, _ = next.stopper.feed(next.unsent, false)
	return nil
}
