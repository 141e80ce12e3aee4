package queue

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// desk is a queue in front of a number of slots. It notes who is served or turned away.
type desk struct {
	*Queue
	ctx      context.Context
	free     int
	admitted bool // arrivals are parts of a request that is being served
	served   string
	failed   chan string
}

func inBubble(t *testing.T, limits Limits, test func(*desk)) {
	synctest.Test(t, func(t *testing.T) {
		test(&desk{Queue: New(limits), ctx: t.Context(), failed: make(chan string, 1000)})
	})
}

// arrive queues a request for each letter, which is its tenant.
func (d *desk) arrive(tenants string, priority, bytes int) {
	for _, tenant := range strings.Split(tenants, "") {
		go func() {
			err := d.Wait(d.ctx, Ticket{Tenant: tenant, Priority: priority, Cost: 10, Since: time.Now(), Admitted: d.admitted, Bytes: bytes, Claim: func() Claim {
				if d.free == 0 {
					return LineFull
				}
				d.free, d.served = d.free-1, d.served+tenant
				return Settled
			}})
			if errors.Is(err, ErrFull) || errors.Is(err, ErrTimeout) {
				d.failed <- tenant + ": " + err.Error()
			}
		}()
		synctest.Wait()
	}
}

func (d *desk) serve(slots int) (served string) {
	d.Release(func() { d.free += slots })
	d.Release(func() { served, d.served = d.served, "" })
	return served
}

var roomy = Limits{Requests: 1000, Bytes: 1000, Wait: time.Hour}

func TestAFloodDoesNotHoldUpATrickle(t *testing.T) {
	for _, asOneList := range []bool{false, true} {
		inBubble(t, roomy, func(d *desk) {
			d.admitted = asOneList
			d.arrive(strings.Repeat("F", 100), 0, 0)
			d.serve(10)
			d.admitted = false
			d.arrive("tt", 0, 0)
			if got := d.serve(5); got != "tFtFF" {
				t.Errorf("served %s", got)
			}
		})
	}
}

func TestPriorityGoesFirstButNothingWaitsForEver(t *testing.T) {
	inBubble(t, roomy, func(d *desk) {
		d.arrive("L", 1_000_000, 0)
		var served string
		for range 30 {
			d.arrive("H", -1_000_000, 0)
			served += d.serve(1)
			time.Sleep(agingStep)
		}
		if at := strings.Index(served, "L"); at != 2*maxPriority {
			t.Errorf("served %s", served)
		}
	})
}

func TestTheBoundsTurnAwayTheFloodAndNotTheTrickle(t *testing.T) {
	for _, limits := range []Limits{{Requests: 3, Bytes: 1000, Wait: time.Minute}, {Requests: 1000, Bytes: 30, Wait: time.Minute}} {
		inBubble(t, limits, func(d *desk) {
			d.arrive("FFFFt", 0, 10)
			if got := <-d.failed + ", " + <-d.failed + ", " + d.serve(2); got != "F: the queue is full, F: the queue is full, Ft" {
				t.Errorf("got %s", got)
			}
			if got := <-d.failed; got != "F: the wait is over" || len(d.Waiting()) != 0 {
				t.Errorf("got %s, with %v waiting", got, d.Waiting())
			}
		})
	}
}
