package prompt

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"flotilla/internal/metrics"
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/router/balance"
)

func parse(t testing.TB, text string) *jsonedit.Object {
	body, err := jsonedit.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func TestDemand(t *testing.T) {
	for _, c := range []struct {
		dialect protocol.Dialect
		body    string
		want    string // sequences, prompt tokens, most output tokens
	}{
		{protocol.DialectCompletion, `{"prompt":[[1,2,3],[4,5]],"n":3,"max_tokens":7}`, "6 5 7"},
		{protocol.DialectChat, `{"messages":[{"role":"user","content":"ten bytes."}],"n":1e9}`, "16384 4 0"},
		{protocol.DialectPooling, `{"input":["four","more"]}`, "1 2 0"},
		{protocol.DialectTokenize, `{"prompt":"nothing to compute"}`, "1 0 0"},
	} {
		demand := Demand("m", "", c.dialect, parse(t, c.body))
		if got := fmt.Sprint(demand.Sequences, demand.Tokens(), demand.MaxTokens); got != c.want {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}

// BenchmarkPick hashes and books a chat of 16 KiB. Every worker is fitted and has
// a full cache, which holds the chat's system prompt; one holds its history too.
func BenchmarkPick(b *testing.B) {
	chat := func(id int, last string) *jsonedit.Object {
		lines := func(start any, kib int) string {
			return strings.Repeat(fmt.Sprintf(`%-126v\n`, start), 8*kib)
		}
		return parse(b, fmt.Sprintf(`{"stream":true,"messages":[{"role":"system","content":"%s"},{"role":"user","content":"%s"},
			{"role":"assistant","content":"%s"},{"role":"user","content":"%s"}]}`, lines("system", 4), lines(id, 4), lines(id, 6), lines(last, 2)))
	}
	end := &protocol.End{Outcome: protocol.OutcomeServed, Report: &metrics.Report{
		Usage:  &metrics.Usage{Prompt: 4096, Completion: 200},
		Timing: metrics.Timing{Source: metrics.SourceEngine, Prefill: new(200 * time.Millisecond), Decode: new(2 * time.Second)},
	}}
	for _, workers := range []int{64, 1000} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			balancer := balance.New(balance.Auto, rand.New(rand.NewPCG(1, 2)))
			var accounts []*balance.Account
			var next []*jsonedit.Object
			for i := range workers {
				accounts = append(accounts, balancer.NewAccount(fmt.Sprint(i)))
				for n := range 90 {
					_, booking := balancer.Book(accounts[i:], Demand("m", "", protocol.DialectChat, chat(100*i+n, "earlier")), 0)
					booking.Release(end)
				}
				accounts[i].Report(protocol.Load{Requests: i % 7, QueuedTokens: i % 3 * 500, ContextTokens: i % 7 * 4096, Limit: 128})
				next = append(next, chat(100*i+89, "now"))
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				_, booking := balancer.Book(accounts, Demand("m", "", protocol.DialectChat, next[i%workers]), 0)
				booking.Release(nil)
			}
		})
	}
}
