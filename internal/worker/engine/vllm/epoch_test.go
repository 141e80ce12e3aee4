package vllm

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine/enginetest"
)

func TestAFetchThatOutlastsItsDeadlineEndsTheEpoch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := &epochs{last: newEpoch()}
		first := all.current()
		end := first.expect(time.Now().Add(10 * time.Second))
		time.Sleep(9 * time.Second)
		enginetest.WantEqual(t, "sound before the deadline", first.isSound(time.Now()), true)
		end()
		time.Sleep(time.Minute)
		enginetest.WantEqual(t, "sound after a fetch in time", first.isSound(time.Now()) && all.current() == first, true)

		end = first.expect(time.Now().Add(10 * time.Second))
		time.Sleep(11 * time.Second)
		enginetest.WantEqual(t, "epochs given up, with nobody asking", all.count(), 1)
		end()
		enginetest.WantEqual(t, "sound again", first.isSound(time.Now()), false)
		enginetest.WantEqual(t, "the salt is new", all.current().salt != first.salt, true)
	})
}

func TestAThawedWorkerDoubtsBeforeItsTimersRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEpoch()
		defer e.expect(time.Now().Add(10 * time.Second))()
		enginetest.WantEqual(t, "sound", e.isSound(time.Now().Add(10*time.Second)), false)
		enginetest.WantEqual(t, "doubted", e.doubted.Err() != nil, true)
	})
}

// leasingEngine lets tickets lapse as it steps, which it does not until thaw.
type leasingEngine struct {
	lease   time.Duration
	thaw    time.Time
	tickets []time.Time
}

func (e *leasingEngine) takeTicket(context.Context) (jsonedit.Value, error) {
	e.tickets = append(e.tickets, time.Now())
	return `{"do_remote_prefill":true,"remote_engine_id":"e","remote_request_id":"r","remote_host":"h","remote_port":1,"remote_block_ids":[[1]]}`, nil
}

func (e *leasingEngine) expired(context.Context) (count float64, _ error) {
	time.Sleep(max(time.Until(e.thaw), 50*time.Millisecond))
	for _, taken := range e.tickets {
		if time.Since(taken) >= e.lease {
			count++
		}
	}
	return count, nil
}

func TestAMeasuredLeaseIsNeverTooLong(t *testing.T) {
	for name, c := range map[string]struct{ lease, frozen, otherTicketAge, least time.Duration }{
		"the default":           {lease: 30 * time.Second, least: longLease},
		"a long one":            {lease: time.Hour, least: longLease},
		"a short one":           {lease: 6 * time.Second, least: 4 * time.Second},
		"none to speak of":      {lease: time.Second / 2},
		"a frozen engine":       {lease: 6 * time.Second, frozen: time.Minute, least: 4 * time.Second},
		"another ticket lapses": {lease: 30 * time.Second, otherTicketAge: 27 * time.Second, least: 20 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &leasingEngine{lease: c.lease, thaw: time.Now().Add(c.frozen), tickets: []time.Time{time.Now(), time.Now().Add(-c.otherTicketAge)}}
				measured := measureLease(t.Context(), e, 0)
				<-measured.usable
				time.Sleep(leasePatience)
				if got := measured.get(); got >= c.lease || got < c.least {
					t.Errorf("measured %v of %v, want at least %v", got, c.lease, c.least)
				}
			})
		})
	}
}
