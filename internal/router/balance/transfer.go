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
	// Decaying sums for least squares, in which a transfer counts by one over its predicted time.
	weight, tokens, squares, seconds, products float64
	at                                         time.Time
}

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
	// Two assumed transfers, a small and a large one, stand in for what the samples cannot tell.
	const assumedWeight = 0.1
	sums := *f
	for _, size := range [...]float64{0, assumedLongPrompt} {
		seconds := s.step + assumedTransferShare*s.token*size
		sums.add(size, seconds, assumedWeight/seconds)
	}
	perToken := (sums.weight*sums.products - sums.tokens*sums.seconds) / (sums.weight*sums.squares - sums.tokens*sums.tokens)
	perToken = min(max(perToken, 0), sums.seconds/sums.tokens)
	return transferSpeed{each: (sums.seconds - perToken*sums.tokens) / sums.weight, token: perToken}
}

func (f *transferFit) add(tokens, seconds, weight float64) {
	f.weight, f.tokens, f.squares = f.weight+weight, f.tokens+weight*tokens, f.squares+weight*tokens*tokens
	f.seconds, f.products = f.seconds+weight*seconds, f.products+weight*tokens*seconds
}

// between is that of two workers. The slower end sets the pace.
func (f *transferFit) between(from, to *Account, s speed, now time.Time) transferSpeed {
	typical, times := f.typical(s, now), max(from.link.factor(now), to.link.factor(now))
	return transferSpeed{typical.each * times, typical.token * times}
}

// observe takes a split that has failed as a very slow transfer of the workers that may be to blame, so that they are soon split less.
func (f *transferFit) observe(from, to *Account, moved prefill, settlement protocol.Settlement, now time.Time) {
	s := to.balancer.fleet.speed
	if to.fit.usable(now) {
		s = to.fit.speed
	}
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
		const m = linkMemory
		*f = transferFit{m * f.weight, m * f.tokens, m * f.squares, m * f.seconds, m * f.products, now}
		f.add(moved.tokens, min(times, mostSurprise)*typical, 1/typical)
	default:
		return
	}
	from.link.observe(times, now)
	to.link.observe(times, now)
}

func (l *link) observe(times float64, now time.Time) {
	const slowest = 1e4
	l.slowness, l.at = ratio{linkMemory*l.slowness.above + min(times, slowest), linkMemory*l.slowness.below + 1}, now
}
