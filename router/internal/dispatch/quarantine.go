package dispatch

import (
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"flotilla/protocol"
	"flotilla/protocol/apierror"
	"flotilla/router/internal/fleet"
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
	size   atomic.Int64 // len(suspects), so that no body is hashed while there are none

	mu       sync.Mutex
	suspects map[uint64]*suspect // by the hash of the body
}

type suspect struct {
	crashes []fleet.Life // one crash counts once, however many of the body's calls it cut
	expires time.Time
}

func newQuarantine(budget int) *quarantine {
	return &quarantine{budget: budget, suspects: map[uint64]*suspect{}}
}

// accuse notes that a worker went down under the body.
func (q *quarantine) accuse(body []byte, worker *fleet.Worker) {
	// A call without a body cannot be told from others.
	if len(body) == 0 {
		return
	}
	key, now := xxhash.Sum64(body), time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.suspects[key]
	if s == nil || now.After(s.expires) {
		if len(q.suspects) >= maxSuspects {
			q.evict(now)
		}
		s = &suspect{}
		q.suspects[key] = s
		q.size.Store(int64(len(q.suspects)))
	}
	if len(s.crashes) < q.budget && !slices.Contains(s.crashes, worker.Life()) {
		s.crashes = append(s.crashes, worker.Life())
	}
	s.expires = now.Add(suspicionLife)
}

// evict makes room, giving up the least suspect first.
func (q *quarantine) evict(now time.Time) {
	for crashes := 0; len(q.suspects) >= maxSuspects; crashes++ {
		maps.DeleteFunc(q.suspects, func(_ uint64, s *suspect) bool { return len(s.crashes) <= crashes || now.After(s.expires) })
	}
}

// holds reports whether the body has spent its budget.
func (q *quarantine) holds(body []byte) (held bool) {
	q.visit(body, func(s *suspect) bool {
		held = len(s.crashes) >= q.budget
		return true
	})
	return held
}

// acquit forgets a body that has been served.
func (q *quarantine) acquit(body []byte) { q.visit(body, func(*suspect) bool { return false }) }

// visit shows keep the body's record, if it has a live one, and drops the record
// unless keep returns true.
func (q *quarantine) visit(body []byte, keep func(*suspect) bool) {
	if q.size.Load() == 0 {
		return
	}
	key := xxhash.Sum64(body)
	q.mu.Lock()
	defer q.mu.Unlock()
	if s := q.suspects[key]; s != nil && (time.Now().After(s.expires) || !keep(s)) {
		delete(q.suspects, key)
		q.size.Store(int64(len(q.suspects)))
	}
}

// quarantined has a status that clients do not retry.
func quarantined() *protocol.End {
	return protocol.EndWith(protocol.OutcomeRefused, apierror.New(http.StatusUnprocessableEntity,
		"Several engines went down while they ran this request, so the same request is refused for %v. Change it, or look in the engines' logs.",
		suspicionLife).Because(apierror.ReasonQuarantined))
}
