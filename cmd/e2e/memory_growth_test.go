//go:build memory

package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

// Ten times the load costs ten times as much if the cost is linear, and a hundred times if it is
// quadratic. The bound is passed once a quadratic part is a ninth of the smaller load's cost.
const growth, mostGrowth = 10, 20

// leastCost stands in for a smaller one, which the kernel's ticks and the garbage collector's steps would decide.
var leastCost = cost{cpuSeconds: 0.05, peakMiB: 4}

// expectLinearGrowth runs a load at two sizes, each on a new router and worker.
func expectLinearGrowth(t *testing.T, small int, load func(t *testing.T, size int) (router, worker cost)) {
	var routers, workers [2]cost
	for i, size := range []int{small, growth * small} {
		if !t.Run(fmt.Sprint(size), func(t *testing.T) { routers[i], workers[i] = load(t, size) }) {
			return
		}
	}
	for name, c := range map[string][2]cost{"router": routers, "worker": workers} {
		if c[1].cpuSeconds <= 0 || c[1].peakMiB <= 0 {
			t.Fatalf("the %s's cost was not measured: %+v", name, c)
		}
		cpu, memory := c[1].cpuSeconds/max(c[0].cpuSeconds, leastCost.cpuSeconds), c[1].peakMiB/max(c[0].peakMiB, leastCost.peakMiB)
		t.Logf("%s: CPU %.2f s to %.2f s (%.1f times), added peak memory %.1f MiB to %.1f MiB (%.1f times)", name,
			c[0].cpuSeconds, c[1].cpuSeconds, cpu, c[0].peakMiB, c[1].peakMiB, memory)
		if max(cpu, memory) > mostGrowth {
			t.Errorf("for %d times the load, the %s may take at most %d times the CPU and the memory", growth, name, mostGrowth)
		}
	}
}

func TestMemoryAndTimeByPromptSize(t *testing.T) {
	expectLinearGrowth(t, 1e6, func(t *testing.T, size int) (cost, cost) {
		r := startRouter(t)
		e := r.addEngine("a", sim.Config{Instant: true})
		e.override(chatPath, answer(200, "application/json", fixedReply))
		r.post(chatPath, chat("hi")).ok(t)
		router, worker := r.cost(), e.worker.cost()
		// Many messages with escapes, which is the most work for every reader of the body.
		message := `{"role":"user","content":"` + strings.Repeat(`a \"line\"\n`, 80) + `"},`
		history := strings.Repeat(message, size/len(message))
		for range 40 {
			r.post(chatPath, `{"messages":[{"role":"system","content":"`+rand.Text()+`"},`+history+`{"role":"user","content":"hi"}]}`).ok(t)
		}
		return r.cost().since(router), e.worker.cost().since(worker)
	})
}

func TestMemoryAndTimeByOpenStreams(t *testing.T) {
	expectLinearGrowth(t, 1000, func(t *testing.T, streams int) (cost, cost) {
		r := startRouter(t)
		// A process of its own, since both ends of all connections are too many files for one.
		port := freePort(t)
		start(t, "sim", "--port", port, "--instant", "--max-num-seqs", "20000", "--kv-cache-tokens", "2000000")
		worker := r.attach("a", "http://127.0.0.1:"+port)
		r.post(chatPath, chat("hi")).ok(t)
		post(t, "http://127.0.0.1:"+port+"/sim/faults", `{"hold_after_tokens":2}`)
		routerBefore, workerBefore := r.cost(), worker.cost()
		var clients []*rawClient
		for len(clients) < streams {
			for range 50 {
				body := chat(rand.Text(), `"stream":true,"ignore_eos":true,"max_tokens":10`)
				clients = append(clients, r.dial(head(chatPath, len(body))+body))
			}
			for _, client := range clients[len(clients)-50:] {
				status, err := client.replies.Peek(len("HTTP/1.1 200"))
				if string(status) != "HTTP/1.1 200" {
					t.Fatalf("a stream began with %q: %v", status, err)
				}
			}
		}
		expect(t, "open streams", r.worker("a").Get("in_flight").Int(), int64(streams))
		for _, client := range clients {
			_ = client.Close()
		}
		r.awaitIdle()
		return r.cost().since(routerBefore), worker.cost().since(workerBefore)
	})
}
