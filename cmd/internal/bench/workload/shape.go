package workload

import (
	"errors"
	"math"
	"math/rand/v2"
	"time"
)

// Shape describes a generated workload at full size. PromptTokens,
// OutputTokens, Turns and Think are means. Unless the shape has lengths of its
// own, each draw lies within half of its mean on either side.
type Shape struct {
	// Each session starts with one of Prefixes texts, all equally likely.
	Prefixes     int `json:"prefixes,omitzero"`
	PrefixTokens int `json:"prefix_tokens,omitzero"`
	// PromptTokens is the text that is new in each request.
	PromptTokens int `json:"prompt_tokens"`
	OutputTokens int `json:"output_tokens"`
	// Turns, if not 0, makes the sessions chats.
	Turns int           `json:"turns,omitzero"`
	Think time.Duration `json:"think_ns,omitzero"`
	// Samples, if not 0, sends each prompt that many times at once.
	Samples int `json:"samples,omitzero"`
	// Clump, if not 0, is the mean number of sessions that arrive close together.
	Clump int `json:"clump,omitzero"`

	lengths lengths
}

// clumpGap is the mean time between the arrivals of a clump, as a share of that between all.
const clumpGap = 0.25

// Shapes returns the generated workloads by name. The shared prefixes add up to the
// caches of the benchmark's fleet, and the chats under way to about three quarters of them.
func Shapes() map[string]Shape {
	return map[string]Shape{
		"chat":             {Prefixes: 4, PrefixTokens: 2048, PromptTokens: 6144, OutputTokens: 256, Turns: 4, Think: 18 * time.Second},
		"shared-prefixes":  {Prefixes: 256, PrefixTokens: 29440, PromptTokens: 2048, OutputTokens: 256},
		"hot-prefix":       {Prefixes: 1, PrefixTokens: 8192, PromptTokens: 4096, OutputTokens: 256},
		"no-sharing":       {PromptTokens: 8192, OutputTokens: 256},
		"long-outputs":     {PromptTokens: 8192, OutputTokens: 2048},
		"groups":           {PromptTokens: 16384, OutputTokens: 512, Samples: 16},
		"short-prompts":    {PromptTokens: shortPrompt, OutputTokens: shortOutput, lengths: shortChats},
		"code-completions": {PromptTokens: codePrompt, OutputTokens: codeOutput, Clump: 32, lengths: codeCompletions},
	}
}

// Plan draws sessions that arrive as a Poisson process, or in clumps. The process is
// conditioned on its count, so that every seed offers the same mean rate.
func (s Shape) Plan(o Options) (Plan, error) {
	if o.Rate <= 0 || o.Requests <= 0 {
		return Plan{}, errors.New("a generated workload needs a rate and a number of requests")
	}
	random := rand.New(rand.NewPCG(o.Seed, 1))
	prefixes := make([]Text, s.Prefixes)
	for i := range prefixes {
		prefixes[i] = Text{{ID: random.Uint64(), Tokens: o.Tokens(s.PrefixTokens)}}
	}

	plan := Plan{Chat: s.Turns > 0}
	var arrivals []float64
	var clock float64
	var requests int
	for requests < o.Requests {
		clock += s.gap(random)
		for _, session := range s.arrival(random, prefixes, o.Scale) {
			plan.Sessions, arrivals = append(plan.Sessions, session), append(arrivals, clock)
			requests += len(session.Turns)
		}
	}
	for i, at := range arrivals {
		plan.Sessions[i].Start = o.duration(at / clock * float64(requests) / o.Rate)
	}
	return plan, nil
}

// gap draws the time between two arrivals, with a mean of 1.
func (s Shape) gap(random *rand.Rand) float64 {
	switch {
	case s.Clump == 0:
		return random.ExpFloat64()
	case random.IntN(s.Clump) > 0:
		return random.ExpFloat64() * clumpGap
	}
	return random.ExpFloat64() * (clumpGap + (1-clumpGap)*float64(s.Clump))
}

// arrival draws the sessions that start at one moment.
func (s Shape) arrival(random *rand.Rand, prefixes []Text, scale Scale) []Session {
	draw := s.lengths
	if draw == nil {
		draw = nearTheMean
	}
	tokens := func(mean int, multiple float64) int {
		return scale.Tokens(max(1, int(math.Round(float64(mean)*multiple))))
	}

	var first Session
	if len(prefixes) > 0 {
		first.Prefix = prefixes[random.IntN(len(prefixes))]
	}
	for i := range max(1, int(math.Round(around(random)*float64(s.Turns)))) {
		prompt, output := draw(random)
		turn := Turn{Prompt: Text{{ID: random.Uint64(), Tokens: tokens(s.PromptTokens, prompt)}}, OutputTokens: tokens(s.OutputTokens, output)}
		if i > 0 {
			turn.Think = scale.duration(around(random) * s.Think.Seconds())
		}
		first.Turns = append(first.Turns, turn)
	}
	sessions := []Session{first}
	for len(sessions) < s.Samples {
		_, output := draw(random)
		sample := Turn{Prompt: first.Turns[0].Prompt, OutputTokens: tokens(s.OutputTokens, output)}
		sessions = append(sessions, Session{Prefix: first.Prefix, Turns: []Turn{sample}})
	}
	return sessions
}
