// Package replay sends a workload to a server, open loop, and measures it.
//
// Times count from when a request was due, so a generator that falls behind
// cannot make a server look faster.
package replay

import (
	"context"
	"io"
	"sync"
	"time"

	"flotilla/cmd/internal/bench/workload"
)

// Options say how a plan is played and measured.
type Options struct {
	// WarmUp is the share of the plan's span whose requests are left out of the figures.
	WarmUp float64
	// CutOff drops the turns that come due after the last session has started,
	// when the load is no longer the one that was asked for.
	CutOff bool
	// PairedTokens says that the engines send tokens in pairs, as sim.Config.StepsPerToken has them do.
	// The gaps within pairs are then measured. It is for completions.
	PairedTokens bool
	// Progress, if not nil, is a terminal to keep a status line on.
	Progress io.Writer
	// FirstFailure, if not nil, is told at once of the first request that fails.
	FirstFailure func(error)
	// Arrived, if not nil, is called once the last session has started.
	Arrived func()
}

// sample is what became of one request. Its durations count from due.
type sample struct {
	due                       time.Duration // since the start of the run
	late, firstToken, end     time.Duration
	prompt, output, requested int
	cached                    *int
	gaps                      []time.Duration
	unpaired                  bool // its events are not one for each token, so its pairs are unknown
	err                       error
}

type player struct {
	client   client
	plan     workload.Plan
	options  Options
	start    time.Time
	progress progress

	mu      sync.Mutex // guards samples
	samples []sample
}

// Run plays the plan and waits for its last answer. Requests that fail are
// part of the result; the only error is that of ctx.
func Run(ctx context.Context, server Server, plan workload.Plan, o Options) (Result, error) {
	p := &player{client: newClient(server), plan: plan, options: o, start: time.Now()}
	p.client.outputBound = plan.OutputBound()
	defer p.client.http.CloseIdleConnections()
	if o.Progress != nil {
		defer p.progress.show(o.Progress, plan.Requests())()
	}

	hostBusy := WatchHost()
	var sessions sync.WaitGroup
	for _, session := range plan.Sessions {
		if !p.waitUntil(ctx, session.Start) {
			break
		}
		sessions.Go(func() { p.play(ctx, session) })
	}
	// The quiet wait for the last answers would dilute the figure.
	hostCPU := hostBusy()
	if o.Arrived != nil {
		o.Arrived()
	}
	sessions.Wait()
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	return summarize(p.samples, time.Duration(o.WarmUp*float64(plan.Span())), hostCPU), nil
}

func (p *player) waitUntil(ctx context.Context, due time.Duration) bool {
	select {
	case <-time.After(due - time.Since(p.start)):
		return true
	case <-ctx.Done():
		return false
	}
}

// play ends a chat at its first failure, since the next turn needs the answer.
func (p *player) play(ctx context.Context, session workload.Session) {
	if !p.plan.Chat {
		turn := session.Turns[0]
		p.send(ctx, session.Start, request{Prompt: session.Prefix.Spell(p.plan.Salt) + p.client.spell(turn, p.plan.Salt), MaxTokens: turn.OutputTokens})
		return
	}
	var messages []message
	if len(session.Prefix) > 0 {
		messages = append(messages, message{"system", session.Prefix.Spell(p.plan.Salt)})
	}
	due := session.Start
	for _, turn := range session.Turns {
		if due += turn.Think; p.options.CutOff && due > p.plan.Span() || !p.waitUntil(ctx, due) {
			return
		}
		messages = append(messages, message{"user", p.client.spell(turn, p.plan.Salt)})
		text, s := p.send(ctx, due, request{Messages: messages, MaxTokens: turn.OutputTokens})
		if s.err != nil {
			return
		}
		messages = append(messages, message{"assistant", text})
		due += s.end
	}
}

// withinPairs returns every second gap. The first token is in no pair. It leaves out a pair with a token
// that has no text, such as part of a character: a router may keep that for the next, which delays nothing that a user sees.
func withinPairs(gaps []time.Duration, blank []bool) (within []time.Duration) {
	for i := 1; i < len(gaps); i += 2 {
		if !blank[i] && !blank[i+1] {
			within = append(within, gaps[i])
		}
	}
	return within
}

func (p *player) send(ctx context.Context, due time.Duration, req request) (string, sample) {
	dueAt := p.start.Add(due)
	s := sample{due: due, late: time.Since(dueAt), requested: req.MaxTokens}
	p.progress.sent.Add(1)
	a, err := p.client.generate(ctx, req)
	s.firstToken, s.end, s.err = a.firstToken.Sub(dueAt), time.Since(dueAt), err
	s.prompt, s.output = int(a.usage.Get("prompt_tokens").Int()), int(a.usage.Get("completion_tokens").Int())
	if cached := a.usage.Get("prompt_tokens_details.cached_tokens"); cached.Exists() {
		s.cached = new(int(cached.Int()))
	}
	if p.options.PairedTokens {
		s.gaps, s.unpaired = withinPairs(a.gaps, a.blank), len(a.gaps)+1 != s.output
	}
	p.progress.ended.Add(1)
	if err != nil && p.progress.failed.Add(1) == 1 && p.options.FirstFailure != nil && ctx.Err() == nil {
		p.options.FirstFailure(err)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.samples = append(p.samples, s)
	return a.text, s
}
