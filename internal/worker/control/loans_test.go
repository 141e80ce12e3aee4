package control

import (
	"testing"
	"testing/synctest"
	"time"

	"flotilla/internal/protocol"
)

func TestOrdersThatEmptyTheCacheWaitForWhatItHasLent(t *testing.T) {
	const held = time.Minute
	for action, want := range map[protocol.Action]time.Duration{
		protocol.ActionSleep: held, protocol.ActionPause: shortPatience, protocol.ActionFlushCache: shortPatience, protocol.ActionResume: 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &Controller{loans: map[*Loan]struct{}{}}
			loan, began := c.Lend(), time.Now()
			defer time.AfterFunc(held, loan.End).Stop()
			done := c.reclaim(t.Context(), action)
			if waited := time.Since(began); waited != want || (loan.Recalled.Err() != nil) != (want > 0) || (c.Lend() == nil) != (want > 0) {
				t.Errorf("%s waited for %v, want %v, with a recall and no new loan if it waits", action, waited, want)
			}
			if done(); c.Lend() == nil {
				t.Errorf("nothing is lent after %s", action)
			}
		})
	}
}
