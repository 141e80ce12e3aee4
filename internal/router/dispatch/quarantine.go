package dispatch

import (
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/apierror"
)

const (
	// suspicionLife is how long after its last crash a body is remembered.
	suspicionLife = 5 * time.Minute
	// maxSuspects bounds the bodies that are remembered.
	maxSuspects = 1 << 14
)

// quarantine keeps a request that kills engines from taking the fleet down. It
// counts by body, so the parts of a request and a client's own retries share one
// budget. Most suspects are bystanders, and are acquitted when they are served.
type quarantine struct {
	budget int
	size   atomic.Int64 // len(records), so that no body is hashed while there are none

	mu      sync.Mutex
	records map[uint64]*suspect // by the hash of the body
}

// digest is a body, hashed when that is first needed.
type digest struct {
	bytes []byte
	once  sync.Once
	hash  uint64
}

func (d *digest) key() uint64 {
	d.once.Do(func() { d.hash = xxhash.Sum64(d.bytes) })
	return d.hash
}

type suspect struct {
	crashes int
	last    time.Time // of the last crash that counted
}

func (s *suspect) expired(now time.Time) bool { return now.Sub(s.last) > suspicionLife }

func newQuarantine(budget int) *quarantine {
	return &quarantine{budget: budget, records: map[uint64]*suspect{}}
}

// accuse notes that a worker went down under a call of the body. It counts only if
// the call was made after the last crash that did: calls that ran side by side
// were lost together, perhaps with a whole machine.
func (q *quarantine) accuse(body *digest, dispatched time.Time) {
	// A call without a body cannot be told from others.
	if len(body.bytes) == 0 {
		return
	}
	key, now := body.key(), time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.records[key]
	if s == nil || s.expired(now) {
		if len(q.records) >= maxSuspects {
			q.evict(now)
		}
		s = &suspect{}
		q.records[key] = s
		q.size.Store(int64(len(q.records)))
	}
	if dispatched.After(s.last) {
		s.crashes, s.last = s.crashes+1, now
	}
}

// evict makes room, giving up the least suspect first.
func (q *quarantine) evict(now time.Time) {
	for crashes := 0; len(q.records) >= maxSuspects; crashes++ {
		maps.DeleteFunc(q.records, func(_ uint64, s *suspect) bool { return s.crashes <= crashes || s.expired(now) })
	}
}

// suspects reports whether anything has gone down under the body.
func (q *quarantine) suspects(body *digest) bool { return q.crashes(body) > 0 }

// holds reports whether the body has spent its budget.
func (q *quarantine) holds(body *digest) bool { return q.crashes(body) >= q.budget }

func (q *quarantine) crashes(body *digest) (crashes int) {
	q.visit(body, func(s *suspect) bool {
		crashes = s.crashes
		return true
	})
	return crashes
}

// acquit forgets a body that has been served.
func (q *quarantine) acquit(body *digest) { q.visit(body, func(*suspect) bool { return false }) }

// visit shows keep the body's record, if it has a live one, and drops the record
// unless keep returns true.
func (q *quarantine) visit(body *digest, keep func(*suspect) bool) {
	if q.size.Load() == 0 {
		return
	}
	key := body.key()
	q.mu.Lock()
	defer q.mu.Unlock()
	if s := q.records[key]; s != nil && (s.expired(time.Now()) || !keep(s)) {
		delete(q.records, key)
		q.size.Store(int64(len(q.records)))
	}
}

// quarantined has a status that clients do not retry.
func quarantined() *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusUnprocessableEntity,
		"Several engines went down while they ran this request, so the same request is refused for %v. Change it, or look in the engines' logs.",
		suspicionLife).Because(apierror.ReasonQuarantined))
}
