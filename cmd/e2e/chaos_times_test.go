//go:build times

package e2e

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const timeTrials = 9

// TestRecoveryTimes fails only if a recovery never comes. How long each takes
// depends on the machine, so that is logged. A time includes one poll of /workers.
func TestRecoveryTimes(t *testing.T) {
	f := startStormFleet(t, 8)
	w := f.workers[0]
	isOut := func() bool { return f.routers[0].Load().worker(w.name).Get("state").Str != "ready" }
	isBack := func() bool {
		return len(get(t, f.routers[1].Load().admin+"/workers").get(`workers.#(state=="ready")#`).Array()) == len(f.workers)
	}
	restartAfter := func(pause time.Duration) func() {
		return func() {
			f.routers[1].Load().kill()
			time.Sleep(pause)
		}
	}
	var repair func()
	for _, c := range []struct {
		name           string
		prepare, begin func()
		done           func() bool
	}{
		{"killed worker out (target 100 ms)", nil, func() {
			_ = w.process.cmd.Process.Kill() // awaitExit tells if that failed
			repair = func() {
				w.process.awaitExit()
				f.startWorker(w)
			}
		}, isOut},
		{"frozen worker out (target 3 s)", nil, func() { repair = freeze(w.process) }, isOut},
		{"cut-off worker out (target 3 s)", nil, func() {
			w.relay.cut(everyone)
			repair = w.relay.heal
		}, isOut},
		{"router restarted at once has 8 workers (target 3 s)", restartAfter(0), func() { f.startRouter(1) }, isBack},
		{"router restarted after 10 s has 8 workers (target 3 s)", restartAfter(10 * time.Second), func() { f.startRouter(1) }, isBack},
	} {
		var times []time.Duration
		for range timeTrials {
			f.awaitWhole()
			time.Sleep(time.Second + rand.N(500*time.Millisecond)) // to any phase of the heartbeat and of gossip
			if repair = func() {}; c.prepare != nil {
				c.prepare()
			}
			began := time.Now()
			for c.begin(); !c.done(); time.Sleep(time.Millisecond + time.Since(began)/200) {
				if time.Since(began) > patience {
					t.Fatalf("%s: never", c.name)
				}
			}
			times = append(times, time.Since(began).Round(100*time.Microsecond))
			repair()
		}
		slices.Sort(times)
		load, _ := os.ReadFile("/proc/loadavg") // only for the reader
		lastMinute, _, _ := strings.Cut(string(load), " ")
		t.Logf("%s: median %v, %v to %v in %d trials, at load average %s", c.name, times[len(times)/2], times[0], times[len(times)-1], len(times), lastMinute)
	}
}
