package llamacpp

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// TestLlamaCppSlotsNeverOfferAnotherSaltsTokens runs random requests, some of which give
// up, on a model of the server that notes whose tokens each slot may hold.
func TestLlamaCppSlotsNeverOfferAnotherSaltsTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &slots{apart: true, each: make([]slot, 3)}
		var mu sync.Mutex // guards the model
		holds, users, reuses := []string{"?", "?", "?"}, make([]int, 3), 0
		enter := func(seat *seat) {
			mu.Lock()
			defer mu.Unlock()
			for i := range holds {
				if seat.pinned && i != seat.slot {
					continue
				}
				mayReuse := seat.lastMark != 0 || !seat.pinned && !seat.mustSweep
				if (mayReuse || users[i] > 0) && holds[i] != seat.salt || seat.pinned && users[i] > 0 {
					t.Errorf("%+v got slot %d, which holds %q and has %d users", seat, i, holds[i], users[i])
				}
				if holds[i], users[i] = seat.salt, users[i]+1; mayReuse {
					reuses++
				}
			}
		}
		exit := func(seat *seat) {
			mu.Lock()
			defer mu.Unlock()
			for i := range users {
				if !seat.pinned || i == seat.slot {
					users[i]--
				}
			}
		}
		var clients sync.WaitGroup
		for client := range 6 {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(client)))
				pause := func() time.Duration { return time.Duration(1+random.IntN(20)) * time.Second } // on the bubble's clock
				for range 300 {
					ctx, cancel := context.WithTimeout(t.Context(), 2*pause())
					salt := []string{"", "a", "b"}[random.IntN(3)]
					if seat, err := s.take(ctx, salt, fmt.Sprint(random.IntN(3)), random.IntN(4) > 0); err == nil {
						if enter(seat); seat.mustSweep {
							s.noteSwept()
						}
						time.Sleep(pause())
						exit(seat)
						s.leave(seat, contents{salt: salt, mark: 1, prompt: seat.prompt})
					}
					cancel()
				}
			})
		}
		clients.Wait()
		if _, err := s.take(t.Context(), "c", "", false); err != nil || reuses < 100 {
			t.Errorf("after %d reuses, all slots cannot be had: %v", reuses, err)
		}
	})
}
