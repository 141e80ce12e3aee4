// Package workload says what a benchmark sends, and when. A plan is a function
// of its seed, so every router can be given the same requests.
package workload

import (
	"math"
	"time"
)

// Plan is the sessions of one run, in order of their start.
type Plan struct {
	Sessions []Session
	// Chat makes each session a conversation. Otherwise a session is one completion.
	Chat bool
	// Salt chooses the words. With a new one, a server has none of the prompts cached.
	Salt uint64
}

// Session starts on schedule, whatever the server is doing.
type Session struct {
	Start time.Duration
	// Prefix is shared with other sessions: a chat's system message, or the
	// start of a completion's prompt.
	Prefix Text
	Turns  []Turn
}

// Turn is one request.
type Turn struct {
	// Think is the pause after the previous answer.
	Think        time.Duration
	Prompt       Text
	OutputTokens int
}

// Requests counts the turns of all sessions.
func (p Plan) Requests() int {
	var n int
	for _, s := range p.Sessions {
		n += len(s.Turns)
	}
	return n
}

// OutputBound is a max_tokens for all of the plan's requests, which tells nothing of
// any one answer: twice the longest.
func (p Plan) OutputBound() int {
	var longest int
	for _, s := range p.Sessions {
		for _, turn := range s.Turns {
			longest = max(longest, turn.OutputTokens)
		}
	}
	return 2 * longest
}

// Span is when the last session starts.
func (p Plan) Span() time.Duration {
	if len(p.Sessions) == 0 {
		return 0
	}
	return p.Sessions[len(p.Sessions)-1].Start
}

// Source makes plans: a Shape or a Trace.
type Source interface {
	Plan(Options) (Plan, error)
}

// Options size a plan.
type Options struct {
	// Requests is how many to plan, rounded up to whole sessions and groups.
	Requests int
	// Rate is the mean of requests a second, before Speedup.
	Rate float64
	Seed uint64
	Scale
}

// Scale fits a workload to a smaller system. Both factors are positive, and 1
// is full size.
type Scale struct {
	// Shrink divides the lengths of prompts and outputs.
	Shrink float64 `json:"shrink" yaml:"shrink"`
	// Speedup divides the times between requests.
	Speedup float64 `json:"speedup" yaml:"speedup"`
}

// Tokens shrinks a length, but never to nothing.
func (s Scale) Tokens(full int) int {
	if full == 0 {
		return 0
	}
	return max(1, int(math.Round(float64(full)/s.Shrink)))
}

func (s Scale) duration(fullSeconds float64) time.Duration {
	return time.Duration(fullSeconds / s.Speedup * float64(time.Second))
}
