package probe

// ExcuseWhile makes the monitor expect neither progress nor passed probes while
// excused returns true. An engine that refuses connections is unhealthy all the
// same. It is called before Run, with a function that takes no lock.
func (m *Monitor) ExcuseWhile(excused func() bool) { m.excuse = excused }

func (m *Monitor) excused() bool { return m.excuse != nil && m.excuse() }

// ProbeSoon asks for a probe now.
func (m *Monitor) ProbeSoon() { m.wake.Raise() }

// HoldsCalls reports whether any rank has a tracked call.
func (m *Monitor) HoldsCalls() bool {
	for _, p := range m.Probers() {
		p.mu.Lock()
		held := len(p.calls)
		p.mu.Unlock()
		if held > 0 {
			return true
		}
	}
	return false
}
