package ledger

// Watchers returns how many routers follow the ledger.
func (l *Ledger) Watchers() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.watchers)
}
