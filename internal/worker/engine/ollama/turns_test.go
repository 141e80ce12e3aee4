package ollama

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/enginetest"
)

func TestSaltsTakeTurnsWithAnUnloadBetween(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var unloads, admitted atomic.Int32
		turns := newTurns(func(context.Context) error { unloads.Add(1); return nil })
		enter := func(request engine.Request) (leave func()) {
			left := make(chan struct{})
			go func() {
				leave, _ := turns.take(t.Context(), request)
				admitted.Add(1)
				<-left
				leave()
			}()
			synctest.Wait()
			return func() { close(left); synctest.Wait() }
		}
		check := func(when string, wantAdmitted, wantUnloads int32) {
			t.Helper()
			enginetest.WantEqual(t, when+": admitted and unloads", [2]int32{admitted.Load(), unloads.Load()}, [2]int32{wantAdmitted, wantUnloads})
		}
		alice, bob := engine.Request{CacheSalt: "alice", SaltsInUse: true, ForClient: true}, engine.Request{CacheSalt: "bob", SaltsInUse: true, ForClient: true}

		enter(engine.Request{ForClient: true})()
		check("without salts", 1, 0)
		enter(engine.Request{SaltsInUse: true, ForClient: true})()
		check("the shared cache, which may hold a salt's prompts from before", 2, 1)
		first, second := enter(alice), enter(alice)
		check("one salt, twice", 4, 2)
		other, third := enter(bob), enter(alice)
		first()
		check("another salt, while the first still runs", 4, 2)
		second()
		check("once it has ended", 5, 3)
		other()
		check("the first again", 6, 4)
		enter(engine.Request{})()
		check("a call of the worker's own", 7, 4)
		third()
	})
}

func TestAFailedUnloadAdmitsNobody(t *testing.T) {
	turns := newTurns(func(context.Context) error { return errors.New("refused") })
	for range 2 {
		if _, err := turns.take(t.Context(), engine.Request{CacheSalt: "alice", ForClient: true}); err == nil {
			t.Error("a request was admitted to a cache that may hold another key's prompts")
		}
	}
}
