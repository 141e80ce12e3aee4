package probe

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

func TestAnUnsafeEngineIsTakenOutAtOnceThoughItWorks(t *testing.T) {
	for err, out := range map[error]bool{errors.New("slow"): false, fmt.Errorf("%w: why", engine.ErrUnsafe): true} {
		m := New(Config{Launched: true, Logger: slog.New(slog.DiscardHandler)})
		_, broken := m.Started()
		m.view.State = protocol.StateReady
		m.progressed.Store(true)
		m.view = m.judge(view{}, err)
		m.tellSupervisor(err)
		if unhealthy, restarted := m.view.State == protocol.StateUnhealthy, len(broken) > 0; unhealthy != out || restarted != out {
			t.Errorf("after %q it is %s, and restarted: %v", err, m.view.State, restarted)
		}
	}
}
