package link

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const monitorSlack = 5_000_000

func TestNoGoroutineRunsWithTheMonitorsSlack(t *testing.T) {
	const threads = 32
	var started, done sync.WaitGroup
	started.Add(threads)
	for range threads {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			if slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); slack == monitorSlack {
				t.Error("a thread's timers may be 5 ms late")
			}
			started.Done()
			started.Wait()
		})
	}
	done.Wait()
}

func TestOneThreadHasTheMonitorsSlack(t *testing.T) {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		t.Fatal(err)
	}
	slow := 0
	for _, thread := range threads {
		slack, err := os.ReadFile("/proc/" + thread.Name() + "/timerslack_ns")
		if os.IsPermission(err) {
			t.Skip("reading another thread's slack needs CAP_SYS_NICE")
		}
		if strings.TrimSpace(string(slack)) == strconv.Itoa(monitorSlack) {
			slow++
		}
	}
	if slow != 1 {
		t.Errorf("%d threads have it", slow)
	}
}
