package e2e

import (
	"syscall"
	"testing"
	"time"

	"flotilla/worker/sim"
)

// A router that was cut off sent a request down one dead link after another, until
// its attempts were spent and it was quarantined.
func TestALinkThatWasAlreadySilentCostsNoAttempt(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--max-attempts", "1")
	e := r.addEngine("a", sim.Config{Instant: true})
	e.worker.signal(syscall.SIGSTOP)
	time.Sleep(time.Second) // into the silence, and well before its end
	answered := make(chan reply, 1)
	go func() { answered <- r.post(chatPath, chat("hi")) }()
	r.awaitState("a", "unhealthy")
	e.worker.signal(syscall.SIGCONT)
	(<-answered).ok(t)
}
