package balance

// prefill is some prompts' work for an engine.
type prefill struct {
	tokens float64
	// pairs counts, for each of the tokens, those before it in its prompt. It attends to them all,
	// which for a long prompt takes more time than the rest.
	pairs float64
}

// prefillOf returns the work of a prompt whose start is cached.
func prefillOf(prompt, cached int) prefill {
	from, to := float64(max(cached, 0)), float64(prompt)
	return prefill{tokens: float64(prompt - cached), pairs: (to*to - from*from) / 2}
}

func (p prefill) plus(other prefill) prefill {
	return prefill{p.tokens + other.tokens, p.pairs + other.pairs}
}

// minus stops at zero.
func (p prefill) minus(other prefill) prefill {
	return prefill{max(p.tokens-other.tokens, 0), max(p.pairs-other.pairs, 0)}
}

func (p prefill) times(factor float64) prefill { return prefill{p.tokens * factor, p.pairs * factor} }

// speed is how long an engine takes, in seconds.
type speed struct {
	token   float64 // 1/R, for each token that it computes
	pair    float64 // for each pair of a prefill
	step    float64 // t0, for each step
	context float64 // c, in each step for each token of context
}

// assumedSpeed is a small model on a GPU. A fit soon keeps little but its proportions.
var assumedSpeed = speed{token: 1.0 / 10000, pair: 3e-9, step: 0.015, context: 50e-9}

func (s speed) slower(times float64) speed {
	return speed{s.token * times, s.pair * times, s.step * times, s.context * times}
}

func (s speed) time(p prefill) float64 { return s.token*p.tokens + s.pair*p.pairs }

// sample is a stretch of an engine's work, and how long it took.
type sample struct {
	prefill
	steps   float64
	context float64 // summed over the steps
	seconds float64
}

func (s speed) predict(work sample) float64 {
	return s.time(work.prefill) + s.step*work.steps + s.context*work.context
}

// speedPool averages speeds.
type speedPool struct {
	sum   speed
	count float64
}

func (p *speedPool) add(s speed) {
	p.sum = speed{p.sum.token + s.token, p.sum.pair + s.pair, p.sum.step + s.step, p.sum.context + s.context}
	p.count++
}

func (p *speedPool) mean() speed {
	if p.count == 0 {
		return assumedSpeed
	}
	return p.sum.slower(1 / p.count)
}
