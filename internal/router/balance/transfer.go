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
)

// transferSpeed is the seconds for each transfer, and for each of its tokens.
type transferSpeed struct{ each, token float64 }

// transferFit finds a transferSpeed from the whole fleet's transfers.
type transferFit struct {
	recent transferSums
	at     time.Time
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
		*f = transferFit{}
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

// between is that of two workers. The slower end sets the pace.
func (f *transferFit) between(from, to *Account, s speed, now time.Time) transferSpeed {
	typical, times := f.typical(s, now), max(from.link.factor(now), to.link.factor(now))
	return transferSpeed{typical.each * times, typical.token * times}
}

// observe takes a split that has failed as a very slow transfer of the workers that may be to blame, so that they are soon split less.
func (f *transferFit) observe(from, to *Account, verdict *linkVerdict, moved prefill, settlement protocol.Settlement, now time.Time) {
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
		took := min(times, mostSurprise) * typical
		*f = transferFit{f.recent.with(moved.tokens, took, 1/typical, linkMemory), now}
		verdict.add(moved.tokens, took, 1/typical, from.speedOr(s, now), now)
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
