// Package quarantine keeps a request that kills engines from taking the fleet down.
//
// It counts crashes by body, so the sequences of a request and a client's own retries share one
// count. Most bodies on a crashing engine are bystanders. So only a crash apart from all other
// accused bodies bans one, and a body with several crashes is a suspect, which is kept apart.
package quarantine

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Memory is how long after its last crash a body is remembered, and so how long a ban lasts.
	Memory = 5 * time.Minute
	// A body is a suspect one crash short of its budget, within these bounds. Suspects take
	// turns, and the streams that an ordinary crash or two have cut must go on together.
	fewestToSuspect, mostToSuspect = 2, 3
	maxRecords                     = 1 << 14
)

// Standing is what is held against a body.
type Standing int

const (
	// Clear has no crash on its record.
	Clear Standing = iota
	// Witness was there when an engine went down.
	Witness
	// Suspect must run with no other accused body on its engine.
	Suspect
	// Banned must not run.
	Banned
)

// Request is a body, and what an operator needs to find its sender.
type Request struct {
	ID, Path, KeyName string
	Body              []byte

	once   sync.Once
	digest string
}

// seed keeps clients from making a body that is taken for another's.
var seed = maphash.MakeSeed()

// Digest names the body. It is hashed when that is first needed.
func (r *Request) Digest() string {
	r.once.Do(func() { r.digest = fmt.Sprintf("%016x", maphash.String(seed, r.Path)^maphash.Bytes(seed, r.Body)) })
	return r.digest
}

// Crash is an engine or worker that went down under a call.
type Crash struct {
	Model, Worker string
	Dispatched    time.Time
	// Apart says that no other accused body was on the engine during the call.
	Apart bool
}

// Record is what operators see of a body. It holds none of its text.
type Record struct {
	ID     string `json:"id"`
	Banned bool   `json:"banned"`
	// RequestID, Route, Model and KeyName are those of the last crash.
	RequestID string `json:"request_id"`
	Route     string `json:"route"`
	Model     string `json:"model"`
	KeyName   string `json:"key_name,omitempty"`
	// Workers has one for each crash.
	Workers []string  `json:"workers"`
	Expires time.Time `json:"expires"`
}

// Quarantine is safe for concurrent use.
type Quarantine struct {
	budget int
	log    *slog.Logger
	size   atomic.Int64 // len(records), so that no body is hashed while there are none

	mu      sync.Mutex
	records map[string]*Record // by digest
	sweep   *time.Timer
}

// New returns a quarantine that bans a body after so many crashes, or after two if that is more.
func New(budget int, log *slog.Logger) *Quarantine {
	return &Quarantine{budget: max(budget, 2), log: log, records: map[string]*Record{}}
}

// Accuse notes a crash. It counts only if the call was made after the last crash that did:
// calls that ran side by side were lost together, perhaps with a whole machine.
func (q *Quarantine) Accuse(request *Request, crash Crash) {
	// A call without a body cannot be told from others.
	if len(request.Body) == 0 {
		return
	}
	id, now := request.Digest(), time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	record := q.live(id, now)
	if record == nil {
		q.forget(now, maxRecords-1)
		record = &Record{}
		q.records[id] = record
		q.size.Store(int64(len(q.records)))
	} else if record.Banned || !crash.Dispatched.After(record.Expires.Add(-Memory)) {
		return
	}
	*record = Record{
		ID: id, RequestID: request.ID, Route: request.Path, Model: crash.Model, KeyName: request.KeyName,
		Workers: append(slices.Clip(record.Workers), crash.Worker), Expires: now.Add(Memory),
	}
	if record.Banned = crash.Apart && len(record.Workers) >= q.budget; record.Banned {
		q.log.Warn("banned a request that kills engines", "ban", id, "id", request.ID, "key_name", request.KeyName, "workers", record.Workers)
	}
	// Bodies are hashed for as long as any record is left.
	if q.sweep == nil {
		q.sweep = time.AfterFunc(Memory, q.forgetExpired)
	}
	q.sweep.Reset(Memory)
}

// live returns the body's record, or nil.
func (q *Quarantine) live(id string, now time.Time) *Record {
	if record := q.records[id]; record != nil && now.Before(record.Expires) {
		return record
	}
	return nil
}

// forget makes sure that at most so many records are left, giving up the least suspect first.
func (q *Quarantine) forget(now time.Time, most int) {
	for crashes := 0; len(q.records) > most; crashes++ {
		maps.DeleteFunc(q.records, func(_ string, r *Record) bool { return len(r.Workers) <= crashes || !now.Before(r.Expires) })
	}
}

func (q *Quarantine) forgetExpired() {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(q.records, func(_ string, r *Record) bool { return !now.Before(r.Expires) })
	q.size.Store(int64(len(q.records)))
}

// Standing returns what is held against the request's body.
func (q *Quarantine) Standing(request *Request) Standing {
	if q.size.Load() == 0 {
		return Clear
	}
	id := request.Digest()
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.standingOf(q.live(id, time.Now()))
}

func (q *Quarantine) standingOf(record *Record) Standing {
	switch {
	case record == nil:
		return Clear
	case record.Banned:
		return Banned
	case len(record.Workers) >= max(fewestToSuspect, min(q.budget-1, mostToSuspect)):
		return Suspect
	}
	return Witness
}

// Acquit forgets a body that has been served.
func (q *Quarantine) Acquit(request *Request) {
	if q.size.Load() > 0 {
		q.Lift(request.Digest())
	}
}

// Lift forgets all that is held against a body, and reports whether there was anything.
func (q *Quarantine) Lift(id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	held := q.live(id, time.Now()) != nil
	delete(q.records, id)
	q.size.Store(int64(len(q.records)))
	return held
}

// Records returns the bans and the suspects, the oldest first.
func (q *Quarantine) Records() []Record {
	q.mu.Lock()
	defer q.mu.Unlock()
	records, now := []Record{}, time.Now()
	for id, record := range q.records {
		if q.standingOf(q.live(id, now)) >= Suspect {
			records = append(records, *record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID)) })
	return records
}
