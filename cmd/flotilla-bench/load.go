package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"flotilla/cmd/internal/bench/replay"
	"flotilla/cmd/internal/bench/report"
	"flotilla/cmd/internal/bench/workload"
)

// loadFlags describe a server and the load to put on it.
type loadFlags struct {
	URL     string        `required:"" placeholder:"URL" help:"Base URL of the server."`
	Model   string        `placeholder:"NAME" help:"Model to ask for. Default: the first that the server lists."`
	APIKey  string        `name:"api-key" placeholder:"KEY" help:"The server's API key."`
	Timeout time.Duration `default:"10m" help:"How long a request may take before it counts as failed."`
	Reuse   bool          `default:"true" negatable:"" help:"Reuse connections."`
	Out     string        `default:"bench-results" placeholder:"DIR" help:"Directory for results.json, results.md and results.svg (${default})."`

	Workload string  `group:"Workload" default:"chat" enum:"chat,shared-prefixes,hot-prefix,no-sharing,long-outputs,groups,short-prompts,code-completions" help:"Workload to generate: ${enum}."`
	Trace    string  `group:"Workload" placeholder:"FILE" help:"Replay this trace in Mooncake's format instead. It may be compressed with gzip."`
	Requests int     `group:"Workload" default:"1000" help:"Requests in a run."`
	Seed     uint64  `group:"Workload" default:"1" help:"Seed of the lengths and arrivals, or the window of the trace. Every run has new words, so as not to find its prompts cached."`
	WarmUp   float64 `group:"Workload" default:"0.2" help:"Share of the time of arrivals that is left out of the figures."`
	Shrink   float64 `group:"Workload" default:"1" help:"Divide all lengths by this, for small engines."`
	CutOff   bool    `group:"Workload" help:"Drop the turns that come due after the last chat has started, when the load tails off."`
	EndBy    string  `group:"Workload" default:"max-tokens" enum:"max-tokens,cue" help:"What ends an answer at the workload's length. max-tokens works with any engine, but tells a router the length. cue is a word in the prompt, which only flotilla sim obeys."`

	Prefixes     *int           `group:"Changes to a generated workload, before --shrink" placeholder:"N" help:"Number of shared prefixes."`
	PrefixTokens *int           `group:"Changes to a generated workload, before --shrink" placeholder:"N" help:"Length of each."`
	PromptTokens *int           `group:"Changes to a generated workload, before --shrink" placeholder:"N" help:"Mean length of the new text in a request."`
	OutputTokens *int           `group:"Changes to a generated workload, before --shrink" placeholder:"N" help:"Mean length of an answer."`
	Turns        *int           `group:"Changes to a generated workload, before --shrink" placeholder:"N" help:"Mean turns of a chat; 0 sends completions."`
	Think        *time.Duration `group:"Changes to a generated workload, before --shrink" placeholder:"TIME" help:"Mean pause between an answer and the next turn."`
}

func (f *loadFlags) check() error {
	s := f.shape()
	switch {
	case f.Requests < 1 || f.Shrink <= 0 || s.PromptTokens < 1 || s.OutputTokens < 1:
		return errors.New("--requests, --shrink, --prompt-tokens and --output-tokens must be positive")
	case min(s.Prefixes, s.PrefixTokens, s.Turns) < 0 || s.Think < 0:
		return errors.New("--prefixes, --prefix-tokens, --turns and --think cannot be negative")
	case f.WarmUp < 0 || f.WarmUp >= 1:
		return errors.New("--warm-up is a share, from 0 to under 1")
	}
	return nil
}

func (f *loadFlags) shape() workload.Shape {
	s := workload.Shapes()[f.Workload]
	override(&s.Prefixes, f.Prefixes)
	override(&s.PrefixTokens, f.PrefixTokens)
	override(&s.PromptTokens, f.PromptTokens)
	override(&s.OutputTokens, f.OutputTokens)
	override(&s.Turns, f.Turns)
	override(&s.Think, f.Think)
	return s
}

func override[T any](value, flag *T) {
	if flag != nil {
		*value = *flag
	}
}

// sweeper makes runs against one server, and collects them.
type sweeper struct {
	flags  *loadFlags
	server replay.Server
	source workload.Source
	report.Sweep
}

func (f *loadFlags) sweeper(ctx context.Context) (_ *sweeper, err error) {
	s := &sweeper{flags: f, source: f.shape()}
	s.server = replay.Server{URL: f.URL, Model: f.Model, APIKey: f.APIKey, Timeout: f.Timeout, FreshConnections: !f.Reuse, ExactMaxTokens: f.EndBy == "max-tokens"}
	s.URL, s.Workload, s.ExactMaxTokens = f.URL, f.Workload, s.server.ExactMaxTokens
	if f.Trace != "" {
		s.Workload = filepath.Base(f.Trace)
		if s.source, err = workload.ReadTrace(f.Trace); err != nil {
			return nil, err
		}
	}
	if f.Model == "" {
		if s.server.Model, err = s.server.FirstModel(ctx); err != nil {
			return nil, fmt.Errorf("ask the server for its model: %w", err)
		}
	}
	s.Model = s.server.Model
	return s, nil
}

func (s *sweeper) run(ctx context.Context, rate float64) (replay.Result, error) {
	f := s.flags
	plan, err := s.source.Plan(workload.Options{Requests: f.Requests, Rate: rate, Seed: f.Seed, Scale: workload.Scale{Shrink: f.Shrink, Speedup: 1}})
	if err != nil {
		return replay.Result{}, err
	}
	plan.Salt = rand.Uint64()
	if rate == 0 && plan.Span() > 0 {
		rate = float64(plan.Requests()) / plan.Span().Seconds()
	}
	result, err := replay.Run(ctx, s.server, plan, replay.Options{WarmUp: f.WarmUp, CutOff: f.CutOff, Progress: terminal(), FirstFailure: warnOfFailure})
	if err != nil {
		return replay.Result{}, err
	}
	fmt.Fprintf(os.Stderr, "%.2f requests/s: %s\n", rate, report.Line(result))
	s.Runs = append(s.Runs, report.Run{Rate: rate, Seed: f.Seed, Result: result})
	if result.Errors == result.Sent {
		return result, fmt.Errorf("every request failed: %s", result.FirstError)
	}
	return result, nil
}

func warnOfFailure(err error) {
	fmt.Fprintf(os.Stderr, "\rA request failed, and the run goes on: %v\nIf the prompts are too long for the model, use --shrink.\n", err)
}

// finish reports the runs that were made, even if a later one failed.
func (s *sweeper) finish() error {
	if len(s.Runs) == 0 {
		return nil
	}
	fmt.Print("\n" + s.Markdown())
	return s.Save(s.flags.Out)
}
