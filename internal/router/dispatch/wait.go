package dispatch

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"flotilla/internal/router/queue"
)

// standing is how a part enters the queue.
type standing int

const (
	// newcomer is the first part of its job, which a full queue may turn away.
	newcomer standing = iota
	// sibling is a further part of a job that has been let in.
	sibling
	// returning has had its turn.
	returning
)

// waiting is a part's wait for an engine.
type waiting struct {
	standing standing
	// since is what the timeouts run from. A call that reaches an engine starts them anew.
	since time.Time
	// sawFull is when it last found workers, but no room.
	sawFull time.Time
	// total is the time that it took to get its workers so far.
	total time.Duration
}

// awaitClaim waits in the queue until the claim is settled.
func (p *part) awaitClaim(ctx context.Context, claim func() queue.Claim) error {
	for {
		ticket := p.ticket(p.wait.since, claim)
		ticket.Cost, ticket.Admitted, ticket.Repeated = p.demand.Tokens(), p.wait.standing != newcomer, p.wait.standing == returning
		if ticket.Admitted {
			ticket.Bytes = 0
		}
		p.wait.standing = returning
		if err := p.Queue.Wait(ctx, ticket); !errors.Is(err, queue.ErrTimeout) || !p.mayWaitOn() {
			return err
		}
	}
}

// mayWaitOn reports whether the part has time left. Waiting behind other parts of
// the same job does not count.
func (p *part) mayWaitOn() bool {
	if p.request.Part != nil {
		if moved := p.activity.last(); moved.After(p.wait.since) {
			p.wait.since = moved
		}
	}
	return p.Queue.TimeLeft(p.wait.since) > 0
}

// lacksWorkers reports whether the part has gone without any worker, even a full one, for
// too long. It runs under the queue's lock.
func (p *part) lacksWorkers() bool {
	return min(time.Since(p.wait.since), time.Since(p.wait.sawFull), time.Since(p.lineFull[p.job.Model])) > p.NoWorkerWait
}

// noteLineFull speaks for the waiters behind the first, whose claims are not tried
// while their line is full. It runs under the queue's lock.
func (d *Dispatcher) noteLineFull(model string, now time.Time) {
	if _, known := d.lineFull[model]; !known {
		maps.DeleteFunc(d.lineFull, func(_ string, at time.Time) bool { return now.Sub(at) > d.NoWorkerWait })
	}
	d.lineFull[model] = now
}

// activity tells whether a job is getting on. It is safe for concurrent use.
type activity struct {
	mu     sync.Mutex
	calls  int       // parts that have a worker
	served time.Time // when one last served
}

func (a *activity) begin() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls++
}

func (a *activity) end(served bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.calls--; served {
		a.served = time.Now()
	}
}

// last returns when the job last got on, which is now while a part has a worker.
func (a *activity) last() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.calls > 0 {
		return time.Now()
	}
	return a.served
}
