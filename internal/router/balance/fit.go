package balance

import (
	"math"
	"time"
)

const (
	// shortestStep, in seconds, is below any model's. Quicker replies are not an
	// engine's work, and their times are noise.
	shortestStep = 0.0005
	// fewestSamples make a fit usable.
	fewestSamples = 6
	// fitLife is how long a fit lasts without a sample. A worker that was avoided
	// for a slow spell is then taken as typical, and so gets another chance.
	fitLife = time.Minute
)

// speed is how long an engine takes, in seconds.
type speed struct {
	token   float64 // 1/R, for each token that it computes
	step    float64 // t0, for each step
	context float64 // c, in each step for each token of context
}

// assumedSpeed is a small model on a GPU. A fit soon keeps little but its proportions.
var assumedSpeed = speed{token: 1.0 / 10000, step: 0.015, context: 50e-9}

func (s speed) slower(times float64) speed {
	return speed{s.token * times, s.step * times, s.context * times}
}

// sample is a stretch of an engine's work, and how long it took.
type sample struct {
	tokens, steps float64
	context       float64 // summed over the steps
	seconds       float64
}

func (s speed) parts(work sample) [3]float64 {
	return [3]float64{s.token * work.tokens, s.step * work.steps, s.context * work.context}
}

func (s speed) predict(work sample) float64 {
	parts := s.parts(work)
	return parts[0] + parts[1] + parts[2]
}

// fitting says how a fit weighs its samples.
type fitting struct {
	memory float64 // the weight that the past keeps at each sample
	pull   float64 // the weight of the prior's proportions, in samples
	// guessed says that a term of the prior may be many times too low. Once the
	// samples have doubled a term its pull weakens, where it would otherwise hold it back.
	guessed bool
}

var (
	fleetFit  = fitting{memory: 0.998, pull: 0.1, guessed: true}
	workerFit = fitting{memory: 0.99, pull: 4}
)

// fit finds a speed by least squares on relative errors. Steady traffic cannot tell
// the three terms apart, so they are pulled towards a prior that is first scaled
// as a whole: a GPU of half the speed is known as such from its first samples.
type fit struct {
	speed   speed
	samples int
	at      time.Time
	// The normal equations, as decaying sums.
	xx [3][3]float64
	xy [3]float64
}

func (f *fit) usable(now time.Time) bool {
	return f.samples >= fewestSamples && now.Sub(f.at) < fitLife
}

func (f *fit) observe(s sample, prior speed, how fitting, now time.Time) {
	if s.seconds < shortestStep*s.steps {
		return
	}
	if f.samples == 0 {
		f.speed = prior
	} else if now.Sub(f.at) >= fitLife {
		how.memory /= 4
	}
	// Errors are relative to the mean of the time and its prediction, which bounds
	// what one outlier can do.
	size := s.seconds
	if f.samples >= fewestSamples {
		size = (size + f.speed.predict(s)) / 2
	}
	x := [3]float64{s.tokens / size, s.steps / size, s.context / size}
	for i := range x {
		f.xy[i] = f.xy[i]*how.memory + x[i]*s.seconds/size
		for j := range x {
			f.xx[i][j] = f.xx[i][j]*how.memory + x[i]*x[j]
		}
	}
	f.samples, f.at = f.samples+1, now
	f.solve(prior, how)
}

// solve descends one term at a time, which keeps each above zero.
func (f *fit) solve(prior speed, how fitting) {
	const sweeps, leastShare, trustedWithin = 24, 0.02, 2
	start := [3]float64{prior.token, prior.step, prior.context}
	var scale ratio
	for i := range start {
		scale = scale.plus(ratio{start[i] * f.xy[i], start[i] * dot(f.xx[i], start)})
	}
	for i := range start {
		start[i] *= scale.or(1)
	}
	terms := start
	for range sweeps {
		for i := range terms {
			size := start[i]
			if how.guessed {
				size = max(size, terms[i]/trustedWithin)
			}
			weight := how.pull / (size * size)
			terms[i] += (f.xy[i] - dot(f.xx[i], terms) + weight*(start[i]-terms[i])) / (f.xx[i][i] + weight)
			terms[i] = math.Max(terms[i], leastShare*start[i])
		}
	}
	f.speed = speed{terms[0], terms[1], terms[2]}
}

func dot(a, b [3]float64) float64 { return a[0]*b[0] + a[1]*b[1] + a[2]*b[2] }

// speedPool averages speeds.
type speedPool struct {
	sum   speed
	count float64
}

func (p *speedPool) add(f *fit) {
	p.sum = speed{p.sum.token + f.speed.token, p.sum.step + f.speed.step, p.sum.context + f.speed.context}
	p.count++
}

func (p *speedPool) mean() speed {
	if p.count == 0 {
		return assumedSpeed
	}
	return speed{p.sum.token / p.count, p.sum.step / p.count, p.sum.context / p.count}
}
