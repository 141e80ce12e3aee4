package ledger

const (
	// shortQueue is the fewest sequences that may wait in an engine that queues.
	shortQueue = 4
	// openWindow is the fewest that may be sent, beyond those known to run, to an engine that
	// has shown no queue. They may all land in one, ahead of any request that comes later, so
	// the window is smaller where a gauge can soon be asked.
	openWindow   = 128
	gaugedWindow = 32
)

// evidence is what is known of how much an engine runs at once.
type evidence struct {
	// slots is the most that it runs, if it says so.
	slots int
	// running is the sequences that it is known to have begun.
	running int
	// queues says that it was last seen with requests that it had not begun.
	queues bool
	// gauged says that it tells its load.
	gauged bool
	// pace is the sequences that it began in about the last second.
	pace int
	// away is the sequences that wait for another worker. They take no place in its queue yet.
	away int
}

// limit returns how many sequences the engine should have in hand: those it runs,
// and a queue from which it can refill its batch before a router hears of the gap.
// Since every sequence that begins raises the limit, it never holds back an engine
// that could run more.
func (e evidence) limit() int {
	switch {
	case e.slots > 0:
		return e.slots + e.away + max(shortQueue/2, e.slots/4, e.pace/2)
	case e.queues:
		return e.running + e.away + max(shortQueue, e.running/4, e.pace/2)
	}
	window := openWindow
	if e.gauged {
		window = gaugedWindow
	}
	// It moves in steps, so that routers need not be told of every request.
	step := window / 2
	return window + 2*(max(e.running+e.away, e.pace/4)/step*step)
}

// tolerance is how far over its limit a worker still admits. Routers act on a limit
// that is a moment old, and a request that is sent back has crossed the link in vain.
func tolerance(limit int) int { return 2 + limit/8 }
