package quarantine

import (
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func inBubble(t *testing.T, budget int, test func(*testing.T, *Quarantine)) {
	synctest.Test(t, func(t *testing.T) { test(t, New(budget, slog.New(slog.DiscardHandler))) })
}

func request(body string) *Request { return &Request{ID: "id", Path: "/chat", Body: []byte(body)} }

// crash loses a call of each body at the same moment.
func crash(q *Quarantine, apart bool, bodies ...string) {
	time.Sleep(time.Second)
	dispatched := time.Now()
	time.Sleep(time.Second)
	for _, body := range bodies {
		q.Accuse(request(body), Crash{Worker: "w", Dispatched: dispatched, Apart: apart})
	}
}

func expect(t *testing.T, q *Quarantine, when, body string, want Standing) {
	t.Helper()
	if got := q.Standing(request(body)); got != want {
		t.Errorf("%s: %q has the standing %d, want %d", when, body, got, want)
	}
}

func TestOnlyACrashApartFromOtherAccusedBodiesBans(t *testing.T) {
	for budget, toSuspect := range map[int]int{1: 2, 2: 2, 3: 2, 4: 3, 10: 3} {
		inBubble(t, budget, func(t *testing.T, q *Quarantine) {
			for crashes := range 12 {
				want := min(Standing(crashes), Witness)
				if crashes >= toSuspect {
					want = Suspect
				}
				expect(t, q, fmt.Sprintf("budget %d, %d crashes together", budget, crashes), "innocent", want)
				crash(q, false, "killer", "innocent")
			}
			crash(q, true, "killer")
			q.Acquit(request("innocent"))
			expect(t, q, "in the end", "killer", Banned)
			expect(t, q, "in the end", "innocent", Clear)
		})
	}
}

func TestABanTakesTheWholeBudgetOfCrashesOneAfterAnother(t *testing.T) {
	inBubble(t, 4, func(t *testing.T, q *Quarantine) {
		for range 3 {
			crash(q, true, "killer", "killer", "", "")
		}
		expect(t, q, "after three", "killer", Suspect)
		crash(q, true, "killer", "")
		expect(t, q, "after four", "killer", Banned)
		expect(t, q, "without a body", "", Clear)
		q.Acquit(&Request{Path: "/tokenize", Body: []byte("killer")})
		expect(t, q, "once another route has served it", "killer", Banned)
		time.Sleep(Memory)
		synctest.Wait()
		expect(t, q, "after its time", "killer", Clear)
		if q.size.Load() != 0 {
			t.Error("bodies are still hashed")
		}
	})
}

func TestABanIsListedAndLiftedAndOutlastsAFloodOfWitnesses(t *testing.T) {
	inBubble(t, 3, func(t *testing.T, q *Quarantine) {
		for range 3 {
			crash(q, true, "killer")
		}
		witnesses := make([]string, 2*maxRecords)
		for i := range witnesses {
			witnesses[i] = fmt.Sprint(i)
		}
		crash(q, false, witnesses...)
		records := q.Records()
		if len(q.records) > maxRecords || len(records) != 1 || !records[0].Banned || len(records[0].Workers) != 3 {
			t.Fatalf("%d records, of which are listed: %+v", len(q.records), records)
		}
		if !q.Lift(records[0].ID) || q.Lift(records[0].ID) {
			t.Error("it is not lifted exactly once")
		}
		expect(t, q, "lifted", "killer", Clear)
	})
}
