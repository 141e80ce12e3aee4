package workload

import (
	"math"
	"math/rand/v2"
)

// lengths draws a request's prompt and answer, as multiples of their means.
type lengths func(*rand.Rand) (prompt, output float64)

func nearTheMean(random *rand.Rand) (prompt, output float64) { return around(random), around(random) }

// around is within half of 1, on either side.
func around(random *rand.Rand) float64 { return 0.5 + random.Float64() }

func logNormal(random *rand.Rand, median, sigma float64) float64 {
	return median * math.Exp(sigma*random.NormFloat64())
}

// The means of shortChats and of codeCompletions, in tokens.
const (
	shortPrompt, shortOutput = 1215, 226
	codePrompt, codeOutput   = 2000, 28
)

// shortChats mixes brief questions, tasks with long answers, and a few documents with short ones.
func shortChats(random *rand.Rand) (prompt, output float64) {
	switch kind := random.Float64(); {
	case kind < 0.45:
		prompt, output = 400, 90
	case kind < 0.87:
		prompt, output = 1100, 400
	default:
		prompt, output = 4000, 60
	}
	return logNormal(random, prompt, 0.3) / shortPrompt, logNormal(random, output, 0.3) / shortOutput
}

// codeCompletions has widely spread prompts, which an editor cuts off, and answers that are mostly a line.
func codeCompletions(random *rand.Rand) (prompt, output float64) {
	return min(logNormal(random, 1500, 0.8), 7500) / codePrompt, min(logNormal(random, 13, 1.24), 2000) / codeOutput
}
