package balance

import (
	"time"

	"flotilla/internal/protocol"
)

const (
	// assumedTransferShare is the time to move a token's cache, as a share of that to compute it, until transfers have been timed.
	assumedTransferShare = 1.0 / 8
	// mostSurprise bounds one transfer, as a multiple of its prediction. The first between two engines has their handshake in it.
	mostSurprise = 4
	// linkMemory is the weight that the past keeps at each transfer.
	linkMemory = 0.95
	// A verdict on the whole link has a longer memory, needs so many transfers, and stands for slowLinkRest.
	verdictMemory, fewestForVerdict, slowLinkRest = 0.995, 32, 10 * time.Minute
)

// transferSpeed is the seconds for each transfer, and for each of its tokens.
type transferSpeed struct{ each, token float64 }

// transferFit finds a transferSpeed from the whole fleet's transfers.
type transferFit struct {
	recent, lasting transferSums
	// computing is the seconds in which those transfers' prefill workers compute a token.
	computing ratio
	count     int
	at        time.Time
	// Until slowUntil, a token's cache is held to move more slowly than an engine computes it.
	slowUntil time.Time
}

// transferSums are decaying sums for least squares, in which a transfer counts by one over its predicted time.
type transferSums struct{ weight, tokens, squares, seconds, products float64 }

// link is how long a worker's transfers take, as a multiple of the fleet's.
type link struct {
	slowness ratio
	at       time.Time
	// awaited counts the splits to the worker that are not settled, and arrived those that have been done since the last that was not.
	awaited, arrived int
}

// mayTakeMore lets a link prove itself, so that one which is blocked or very slow holds up few requests before that is known.
func (l *link) mayTakeMore() bool { return l.awaited <= l.arrived }

// factor forgets a link that has not been used, so that one which was avoided gets another chance.
func (l *link) factor(now time.Time) float64 {
	const credit = 2 // transfers that went as the fleet's do
	if now.Sub(l.at) >= fitLife {
		l.slowness, l.arrived = ratio{}, 0
	}
	return l.slowness.plus(ratio{credit, credit}).or(1)
}

// typical is that between any two workers, of which the one that decodes has the given speed.
func (f *transferFit) typical(s speed, now time.Time) transferSpeed {
	if now.Sub(f.at) >= fitLife {
		*f = transferFit{slowUntil: f.slowUntil}
	}
	return f.recent.solve(s)
}

func (sums transferSums) solve(s speed) transferSpeed {
	// Two assumed transfers, a small and a large one, stand in for what the samples cannot tell.
	const assumedWeight = 0.1
	for _, size := range [...]float64{0, assumedLongPrompt} {
		seconds := s.step + assumedTransferShare*s.token*size
		sums = sums.with(size, seconds, assumedWeight/seconds, 1)
	}
	perToken := (sums.weight*sums.products - sums.tokens*sums.seconds) / (sums.weight*sums.squares - sums.tokens*sums.tokens)
	perToken = min(max(perToken, 0), sums.seconds/sums.tokens)
	return transferSpeed{each: (sums.seconds - perToken*sums.tokens) / sums.weight, token: perToken}
}

// with adds a transfer, and keeps the share m of the past.
func (sums transferSums) with(tokens, seconds, weight, m float64) transferSums {
	return transferSums{
		m*sums.weight + weight, m*sums.tokens + weight*tokens, m*sums.squares + weight*tokens*tokens,
		m*sums.seconds + weight*seconds, m*sums.products + weight*tokens*seconds,
	}
}

// add takes a transfer that was done. computing is the speed of the worker that computed its prompt.
func (f *transferFit) add(tokens, seconds, weight float64, computing speed, now time.Time) {
	f.recent, f.lasting = f.recent.with(tokens, seconds, weight, linkMemory), f.lasting.with(tokens, seconds, weight, verdictMemory)
	f.computing = ratio{verdictMemory*f.computing.above + computing.token, verdictMemory*f.computing.below + 1}
	if f.count, f.at = f.count+1, now; f.count >= fewestForVerdict && f.lasting.solve(computing).token > f.computing.or(0) {
		f.slowUntil = now.Add(slowLinkRest)
	}
}

// between is that of two workers. The slower end sets the pace.
func (f *transferFit) between(from, to *Account, s speed, now time.Time) transferSpeed {
	typical, times := f.typical(s, now), max(from.link.factor(now), to.link.factor(now))
	return transferSpeed{typical.each * times, typical.token * times}
}

// observe takes a split that has failed as a very slow transfer of the workers that may be to blame, so that they are soon split less.
func (f *transferFit) observe(from, to *Account, moved prefill, settlement protocol.Settlement, now time.Time) {
	s := to.speedOr(to.balancer.fleet.speed, now)
	usual := f.typical(s, now)
	typical := max(usual.each+usual.token*moved.tokens, shortestStep)
	times := mostSurprise * max(from.link.factor(now), to.link.factor(now))
	switch settlement.Outcome {
	case protocol.TransferNoTicket:
		from.link.observe(times, now)
		return
	case protocol.TransferFailed, protocol.TransferDoubted:
		to.link.arrived = 0
	case protocol.TransferDone:
		if to.link.arrived, to.link.at = to.link.arrived+1, now; settlement.Took == nil {
			return
		}
		times = min(times, max(settlement.Took.Seconds(), 0)/typical)
		f.add(moved.tokens, min(times, mostSurprise)*typical, 1/typical, from.speedOr(s, now), now)
	default:
		return
	}
	from.link.observe(times, now)
	to.link.observe(times, now)
}

func (a *Account) speedOr(other speed, now time.Time) speed {
	if a.fit.usable(now) {
		return a.fit.speed
	}
	return other
}

func (l *link) observe(times float64, now time.Time) {
	const slowest = 1e4
	l.slowness, l.at = ratio{linkMemory*l.slowness.above + min(times, slowest), linkMemory*l.slowness.below + 1}, now
}
