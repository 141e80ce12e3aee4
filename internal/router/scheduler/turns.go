package scheduler

import (
	"cmp"
	"container/heap"
	"container/list"
	"maps"
	"math"
	"time"
)

const (
	// maxPriority bounds a priority either way, so that waiting outweighs any.
	maxPriority = 10
	// agingStep is the wait that is worth one level of priority.
	agingStep = 5 * time.Second
	// maxOvertakes is how many more urgent calls may pass a waiter that has made up their lead.
	maxOvertakes = 3
	// answerCost is what a call costs its tenant beside its prompt, in tokens.
	answerCost = 256
)

// turns orders the waiters by start-time fair queueing. Each tenant has a virtual time, which
// its calls advance by their tokens, and the call with the earliest goes first.
//
// A tenant's newcomers stand in lanes, and only the first of a lane is given a turn. So a backlog
// runs up no debt in advance, which an urgent call of that tenant would carry to everyone's clock.
type turns struct {
	clock   int // the latest turn that has been served
	given   uint64
	tenants map[string]*tenant
	// newcomers is the room that all lanes take up.
	newcomers room
}

type room struct{ requests, bytes int }

func (r *room) add(w *waiter, times int) {
	r.requests, r.bytes = r.requests+times, r.bytes+times*w.Bytes
}

type tenant struct {
	next      int // the turn of its next call, unless the clock is later
	newcomers room
	lanes     map[laneKey]*list.List
}

type laneKey struct {
	line     *line
	priority int
}

// turn is a waiter's place in the order. Of equal times, the one given first goes first.
type turn struct {
	time   int
	number uint64
}

func (t *turn) compare(other *turn) int {
	return cmp.Or(cmp.Compare(t.time, other.time), cmp.Compare(t.number, other.number))
}

func (t *turns) tenantOf(w *waiter) *tenant {
	if t.tenants[w.Tenant] == nil {
		t.tenants[w.Tenant] = &tenant{lanes: map[laneKey]*list.List{}}
	}
	return t.tenants[w.Tenant]
}

func (t *turns) forgetIdleTenants() {
	maps.DeleteFunc(t.tenants, func(_ string, owner *tenant) bool { return len(owner.lanes) == 0 })
}

// add takes a waiter that has its line.
func (t *turns) add(w *waiter) {
	if w.Standing != Newcomer {
		t.enlist(w)
		return
	}
	owner, key := t.tenantOf(w), laneKey{w.line, w.Priority}
	if owner.lanes[key] == nil {
		owner.lanes[key] = list.New()
	}
	w.inLane = owner.lanes[key].PushBack(w)
	owner.newcomers.add(w, 1)
	t.newcomers.add(w, 1)
	if w.turn != nil || w.inLane.Prev() == nil {
		t.enlist(w)
	}
}

// enlist enters a waiter in its line's order. One that has moved from another line keeps its turn.
func (t *turns) enlist(w *waiter) {
	if w.turn == nil {
		t.given++
		if w.turn = (&turn{time: math.MinInt, number: t.given}); w.Standing != Returning {
			owner := t.tenantOf(w)
			w.turn.time = max(t.clock, owner.next)
			owner.next = w.turn.time + w.Demand.Tokens() + answerCost
		}
	}
	if w.line.levels[w.Priority] == nil {
		w.line.levels[w.Priority] = &level{}
	}
	heap.Push(w.line.levels[w.Priority], w)
}

func (t *turns) remove(w *waiter) {
	if w.turn != nil {
		order := w.line.levels[w.Priority]
		if heap.Remove(order, w.inLevel); order.Len() == 0 {
			delete(w.line.levels, w.Priority)
		}
	}
	if w.Standing != Newcomer {
		return
	}
	owner, key := t.tenantOf(w), laneKey{w.line, w.Priority}
	lane := owner.lanes[key]
	lane.Remove(w.inLane)
	owner.newcomers.add(w, -1)
	t.newcomers.add(w, -1)
	if lane.Len() == 0 {
		delete(owner.lanes, key)
	} else if first := lane.Front().Value.(*waiter); first.turn == nil {
		t.enlist(first)
	}
}

// next returns whose turn it is in some lines, none of which is empty: the most urgent
// waiter's, or that of one which has aged and been overtaken enough. If a waiter that has aged
// is passed over, it is returned too. Ageing so gets a share of the places, and never all.
func (t *turns) next(lines []*line, now time.Time) (first, passed *waiter) {
	for _, l := range lines {
		for _, order := range l.levels {
			if w := (*order)[0]; first == nil || cmp.Or(cmp.Compare(w.Priority, first.Priority), w.turn.compare(first.turn)) < 0 {
				first = w
			}
		}
	}
	for _, l := range lines {
		for priority, order := range l.levels {
			w, lead := (*order)[0], time.Duration(priority-first.Priority)*agingStep
			if lead > 0 && now.Sub(w.Since) >= lead && (passed == nil || w.number < passed.number) {
				passed = w
			}
		}
	}
	if passed != nil && passed.overtakes >= maxOvertakes {
		return passed, nil
	}
	return first, passed
}

// noteServed takes the results of next, once the first has its worker.
func (t *turns) noteServed(first, passed *waiter) {
	if t.clock = max(t.clock, first.turn.time); passed != nil {
		passed.overtakes++
	}
}

// surplus returns the newcomer to turn away, or nil if all fit. It belongs to the tenant that takes up
// the most, so a flood keeps nobody else out, and is the last of that one's least urgent, longest lane.
func (t *turns) surplus(limit room) (last *waiter) {
	if t.newcomers.requests <= limit.requests && t.newcomers.bytes <= limit.bytes {
		return nil
	}
	mostShare, mostLength := 0, 0
	for _, owner := range t.tenants {
		share := owner.newcomers.requests
		if t.newcomers.bytes > limit.bytes {
			share = owner.newcomers.bytes
		}
		for _, lane := range owner.lanes {
			w := lane.Back().Value.(*waiter)
			if last == nil || cmp.Or(cmp.Compare(share, mostShare), cmp.Compare(w.Priority, last.Priority),
				cmp.Compare(lane.Len(), mostLength), cmp.Compare(w.number, last.number)) > 0 {
				last, mostShare, mostLength = w, share, lane.Len()
			}
		}
	}
	return last
}

// level is a heap of the waiters of one line and priority that have a turn.
type level []*waiter

func (l *level) Len() int           { return len(*l) }
func (l *level) Less(i, j int) bool { return (*l)[i].turn.compare((*l)[j].turn) < 0 }

func (l *level) Swap(i, j int) {
	(*l)[i], (*l)[j] = (*l)[j], (*l)[i]
	(*l)[i].inLevel, (*l)[j].inLevel = i, j
}

func (l *level) Push(added any) {
	w := added.(*waiter)
	w.inLevel, *l = len(*l), append(*l, w)
}

func (l *level) Pop() any {
	last := len(*l) - 1
	w := (*l)[last]
	(*l)[last], *l = nil, (*l)[:last]
	return w
}
