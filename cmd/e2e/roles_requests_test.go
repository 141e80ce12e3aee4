package e2e

import (
	"fmt"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func TestAPairAnswersAsOneEngineDoes(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{NumSpeculativeTokens: 3})
	// check requires so many transfers, and that the decode engine computes no more than the last block of each prompt.
	check := func(path, body string, sequences int) reply {
		t.Helper()
		transfers, computed := f.transfers("done"), f.d.promptTokensFrom("local_compute")
		got := f.post(path, body)
		f.expectSingle(got, path, body)
		what := fmt.Sprint(path, " ", strings.ReplaceAll(body, words(100), ""))
		expect(t, "the transfers of "+what, f.transfers("done")-transfers, float64(sequences))
		if computed = f.d.promptTokensFrom("local_compute") - computed; sequences > 0 && computed > float64(16*sequences) {
			t.Errorf("the decode engine computed %v tokens of %s", computed, what)
		}
		return got
	}
	for _, streamed := range []bool{false, true} {
		stream := map[bool]string{false: `"stream":false`, true: withUsage}[streamed]
		prompt := func(topic string) string { return longPrompt(fmt.Sprint(topic, streamed)) }
		for _, kind := range requestKinds {
			check(kind.path, kind.body(prompt(kind.name), streamed), 1)
		}
		check(completionPath, completion(prompt("one"), twentyTokens, stream), 1)
		check(completionPath, completion(prompt("a token"), `"temperature":0,"max_tokens":1`, stream), 1)
		check(completionPath, completion("short", twentyTokens, stream), 1)
		check(completionPath, completion(prompt("samples"), `"n":3,"seed":5,"temperature":1,"max_tokens":9`, stream), 3)
		check(completionPath, fmt.Sprintf(`{"prompt":[%q,%q],"n":2,"seed":5,"temperature":1,%s}`, prompt("a"), prompt("b"), stream), 4)
		check(completionPath, completion(prompt("echoed"), twentyTokens, `"echo":true`, stream), 0)
		got := check(chatPath, chat(prompt("plain"), twentyTokens, stream), 1)
		expect(t, "the reply shows a ticket", strings.Contains(got.body, "remote_"), false)
	}

	f.post(chatPath, chat(words(5000))).refused(t, 400, "maximum context length")
	f.post(chatPath, greedyOn("refused", `"min_tokens":30`, withUsage)).refused(t, 400, "min_tokens")
	f.awaitIdle()
	f.p.awaitFree()
	f.d.awaitFree()
	expect(t, "wrong transfers", f.d.stat("wrong_transfers"), 0)
}

func TestAPairKeepsKeysApartAndBillsOnce(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{}, "--api-key-file", keyFile(t, "alice: alice\nbob: bob\n"))
	for _, stream := range []string{`"stream":false`, withUsage} {
		body := greedyOn(stream, stream)
		for i, key := range []string{"alice", "alice", "bob"} {
			received := f.d.promptTokensFrom("external_kv_transfer")
			got := f.post(chatPath, body, bearer(key)...)
			f.expectSingle(got, chatPath, body)
			what := fmt.Sprint(stream, ": request ", i, "'s ")
			expect(t, what+"route", routeOf(got), fromPToD)
			expect(t, what+"prompt is cached on the prefill side", got.usage()[1] > 0, i == 1)
			expect(t, what+"prompt is cached on the decode side", f.d.promptTokensFrom("external_kv_transfer")-received <= 16, i == 1)
			expect(t, what+"bill", billed(f.requestLine(got.header)), got.usage())
		}
	}
	expect(t, "the output that is billed", f.scrape().sum("flotilla_key_completion_tokens_total"), 6*20)
}

func TestAPairOfRustFrontendsAnswersAsOneEngineDoes(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{Frontend: "rust"})
	for _, stream := range []string{`"stream":false`, withUsage} {
		f.awaitRoute("paired", fromPToD)
		expect(t, "the route with "+stream, f.ask(stream, stream), fromPToD)
	}
}

func TestCancellingASplitFreesBothSides(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, sim.Config{})
	for i, moment := range []struct {
		on          *engine
		fault, sign string
	}{
		{f.p, `{"hold":true}`, "running"},
		{f.d, `{"hold_transfer":"queue"}`, "queued_tickets"},
		{f.d, `{"hold_transfer":"read"}`, "receiving"},
		{f.d, `{"hold_after_tokens":3}`, "running"},
	} {
		for _, stream := range []string{`"stream":false`, withUsage} {
			topic := fmt.Sprint(i, stream)
			moment.on.inject(moment.fault)
			leave := begin(t, f.api+chatPath, greedyOn(topic, stream))
			moment.on.awaitStat(moment.sign, 1)
			leave()
			f.awaitIdle()
			// A fetch that has been asked for is seen through, since only its end shows that it was in time.
			if strings.Contains(moment.fault, "hold_transfer") {
				moment.on.inject(`{}`)
			}
			f.p.awaitFree()
			f.d.awaitFree()
			moment.on.inject(`{}`)
			expect(t, "the route after "+moment.fault, f.ask(topic, stream), fromPToD)
		}
	}
	expect(t, "leases that had to run out", f.p.stat("expired_leases"), 0)
}
