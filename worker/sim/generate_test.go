package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTextIsTheSameHoweverItIsServed(t *testing.T) {
	const request = `{%s,"return_token_ids":true,"stream":%v}`
	want := start(t, Config{Instant: true}).ok(chatPath, request, hello, false).answer(0)
	if want.finish != "stop" || len(want.tokens) < 24 {
		t.Fatalf("the answer is %+v", want)
	}
	for _, config := range []Config{{}, {NumSpeculativeTokens: 3}, {Frontend: rust, MaxNumBatchedTokens: 2}} {
		for _, stream := range []bool{false, true} {
			config.Instant = true
			got := start(t, config).ok(chatPath, request, hello, stream).answer(0)
			if got.text != want.text || !slices.Equal(got.tokens, want.tokens) {
				t.Errorf("%+v, stream %v: %q, want %q", config, stream, got.text, want.text)
			}
		}
	}
}

func TestAnswerContinuesOnAnotherSimulator(t *testing.T) {
	first, second := start(t, Config{Instant: true}), start(t, Config{Instant: true, NumSpeculativeTokens: 2})
	const common = `"seed":3,"ignore_eos":true,"return_token_ids":true`
	want := first.ok(chatPath, `{%s,%s,"max_tokens":80}`, hello, common).answer(0)
	split := 0
	for cut := 1; cut < 80; cut++ {
		sent := first.ok(chatPath, `{%s,%s,"max_tokens":%d}`, hello, common, cut).answer(0)
		ids, _ := json.Marshal(slices.Concat(sent.prompt, sent.tokens))
		rest := second.ok(chatPath, `{%s,%s,"max_tokens":%d,"kv_transfer_params":{"prompt_token_ids":%s}}`, hello, common, 80-cut, ids).answer(0)
		if sent.text+rest.text != want.text {
			t.Fatalf("from ids: %q + %q, want %q", sent.text, rest.text, want.text)
		}
		if strings.HasSuffix(second.ok("/detokenize", `{"tokens":%s}`, ids).get("prompt").Str, "\uFFFD") {
			split++
			continue
		}
		rest = second.ok(chatPath, `{"messages":[{"role":"user","content":"Hello"},{"role":"assistant","content":%q}],%s,
			"max_tokens":%d,"continue_final_message":true,"add_generation_prompt":false}`, sent.text, common, 80-cut).answer(0)
		if sent.text+rest.text != want.text {
			t.Fatalf("from text: %q + %q, want %q", sent.text, rest.text, want.text)
		}
	}
	if split == 0 {
		t.Error("no cut fell inside a character")
	}
}

func TestChoiceUsesSeedPlusIndex(t *testing.T) {
	c := start(t, Config{Instant: true})
	all := c.ok(completionPath, `{"prompt":["one","two"],"n":2,"seed":7,"stream":true}`)
	for i, alone := range []string{`"one","seed":7`, `"one","seed":8`, `"two","seed":7`, `"two","seed":8`} {
		if got, want := all.answer(i).text, c.ok(completionPath, `{"prompt":%s}`, alone).answer(0).text; got != want {
			t.Errorf("choice %d is %q, want %q", i, got, want)
		}
	}
	if all.answer(0).text == all.answer(1).text {
		t.Error("two seeds gave one text")
	}
}

func TestLengthRules(t *testing.T) {
	c := start(t, Config{Instant: true, MaxModelLen: 100, DefaultMaxTokens: 7})
	long := `"prompt":"` + strings.Repeat(" word", 95) + `"`
	for _, test := range []struct {
		path, fields string
		tokens       int64
	}{
		{chatPath, hello, 7},
		{chatPath, hello + `,"max_tokens":9`, 9},
		{chatPath, hello + `,"max_tokens":9,"max_completion_tokens":8`, 8},
		{chatPath, hello + `,"max_tokens":80,"min_tokens":80,"stop":" "`, 80},
		{completionPath, `"prompt":"Hello"`, 16},
		{completionPath, long + `,"max_tokens":50`, 5},
		{completionPath, long + `,"max_tokens":90,"ignore_eos":true,"truncate_prompt_tokens":20`, 80},
	} {
		r := c.ok(test.path, `{%s}`, test.fields)
		if r.get("usage.completion_tokens").Int() != test.tokens || r.answer(0).finish != "length" {
			t.Errorf("%s: want %d tokens, got %s", test.fields, test.tokens, r.body)
		}
	}
	const want = "min_tokens must be less than or equal to max_tokens=7, got 1000000."
	if got := c.do(chatPath, `{`+hello+`,"min_tokens":1000000}`).get("error.message").Str; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTokenizeCountsWhatAChatUses(t *testing.T) {
	c := start(t, Config{Instant: true})
	const messages = `{"messages":[{"role":"tool","content":[{"type":"text","text":"Look"},{"type":"new_kind","data":1}]},{"role":"assistant","content":null}]}`
	if got, want := c.ok("/tokenize", messages).get("count").Int(), c.ok(chatPath, messages).get("usage.prompt_tokens").Int(); got != want || got == 0 {
		t.Errorf("/tokenize counts %d, the chat %d", got, want)
	}
}

func TestTimingsFollowTheCostModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, Config{StepTime: 20 * time.Millisecond, PrefillRate: 500, ContextTokenTime: 20 * time.Microsecond, Speed: 2, MaxNumBatchedTokens: 60})
		request := `{"prompt":"` + strings.Repeat(" word", 100) + `","max_tokens":2}`
		cold, warm := c.ok(completionPath, "%s", request), c.ok(completionPath, "%s", request)
		for _, test := range []struct{ got, want float64 }{
			{cold.get("metrics.time_to_first_token_ms").Num, (10 + 60 + 0.6) + (10 + 40 + 1)},
			{cold.get("metrics.generation_time_ms").Num, 10 + 1 + 1.01},
			{warm.get("usage.prompt_tokens_details.cached_tokens").Num, 96},
			{warm.get("metrics.time_to_first_token_ms").Num, 10 + 4 + 1},
		} {
			if math.Abs(test.got-test.want) > 0.001 {
				t.Errorf("got %v, want %v", test.got, test.want)
			}
		}
	})
}

func TestSpeculationFiguresAddUpToTheCounters(t *testing.T) {
	c := start(t, Config{Instant: true, NumSpeculativeTokens: 3})
	sums := map[string]float64{}
	for i := range 20 {
		figures := c.ok(chatPath, `{%s,"seed":%d,"max_tokens":%d}`, hello, i, 1+3*i).get("metrics.speculative_decoding")
		sums["drafts"] += figures.Get("num_spec_steps").Num
		sums["draft_tokens"] += figures.Get("num_draft_tokens").Num
		sums["accepted_tokens"] += figures.Get("num_accepted_draft_tokens").Num
	}
	for name, sum := range sums {
		if counter := c.metric("vllm:spec_decode_num_" + name + "_total"); counter != sum || sum == 0 {
			t.Errorf("%s: the replies add up to %v, the counter is %v", name, sum, counter)
		}
	}
}

func TestLeavingAbortsAtOnce(t *testing.T) {
	for _, stream := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := start(t, Config{MaxNumSeqs: 1, StepTime: time.Hour})
			call := func() context.CancelFunc {
				ctx, leave := context.WithCancel(t.Context())
				go func() {
					if resp, err := c.send(ctx, completionPath, fmt.Sprintf(`{"prompt":"Hello","stream":%v}`, stream)); err == nil {
						read(resp)
					}
				}()
				synctest.Wait()
				return leave
			}
			inPrefill, queued := call(), call()
			c.wantStats("running=1 waiting=1")
			queued()
			c.wantStats("running=1 waiting=0 aborted=1")
			inPrefill()
			c.wantStats("running=0 waiting=0 aborted=2 received=2 finished=0")
			if usage := c.metric("vllm:kv_cache_usage_perc"); usage != 0 {
				t.Errorf("cache usage is %v", usage)
			}
		})
	}
}

func TestStalledReaderHoldsUpOnlyItsOwnStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t, Config{Instant: true, MaxModelLen: 1 << 20})
		stalled := c.open(completionPath, `{"prompt":"Hello","max_tokens":5000,"ignore_eos":true,"stream":true}`)
		c.wantStats("running=1")
		if ahead := c.metric("vllm:generation_tokens_total"); ahead > 1000 {
			t.Errorf("%v tokens await the reader", ahead)
		}
		c.ok(completionPath, whole)
		if events := len(read(stalled).events()); events != 5001 {
			t.Errorf("%d events, want 5000 and [DONE]", events)
		}
	})
}

func BenchmarkInstantStream(b *testing.B) {
	const tokens = 1000
	c := start(b, Config{Instant: true})
	request := fmt.Sprintf(`{%s,"max_tokens":%d,"ignore_eos":true,"stream":true}`, hello, tokens)
	for b.Loop() {
		if _, err := io.Copy(io.Discard, c.open(chatPath, request)); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens), "ns/token")
}
