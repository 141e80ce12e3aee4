package ledger

const (
	// shortQueue is the fewest sequences that may wait in an engine that queues.
	shortQueue = 4
	// openWindow is the fewest that may be sent, beyond those known to run, to an
	// engine that has shown no queue.
	openWindow = 128
)

// evidence is what is known of how much an engine runs at once.
type evidence struct {
	// slots is the most that it runs, if it says so.
	slots int
	// running is the sequences that it is known to have begun.
	running int
	// queues says that it was last seen with requests that it had not begun.
	queues bool
	// pace is the sequences that it began between the last two readings.
	pace int
}

// limit returns how many sequences the engine should have in hand: those it runs,
// and a queue from which it can refill its batch before a router hears of the gap.
// Since every sequence that begins raises the limit, it never holds back an engine
// that could run more.
func (e evidence) limit() int {
	switch {
	case e.slots > 0:
		return e.slots + max(shortQueue/2, e.slots/4, e.pace/2)
	case e.queues:
		return e.running + max(shortQueue, e.running/4, e.pace/2)
	}
	// It moves in steps, so that routers need not be told of every request.
	const step = openWindow / 2
	return openWindow + 2*(max(e.running, e.pace/4)/step*step)
}

// tolerance is how far over its limit a worker still admits. Routers act on a limit
// that is a moment old, and a request that is sent back has crossed the link in vain.
func tolerance(limit int) int { return 2 + limit/8 }
