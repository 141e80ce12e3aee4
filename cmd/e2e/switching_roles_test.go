package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"flotilla/worker/sim"
)

func startTransferringEngine(t *testing.T) *engine {
	t.Helper()
	return startEngine(t, sim.Config{Instant: true, KVTransfer: &sim.KVTransfer{Recompute: true}})
}

// awaitFirstTransfer returns once the router has a pair, which takes a measurement of both.
func (r *router) awaitFirstTransfer() {
	r.t.Helper()
	await(r.t, func() error {
		return differs("transfers", r.post(chatPath, chat(words(40))).ok(r.t).get("metrics.routing.transfer_outcomes").Raw, `["done"]`)
	})
}

// expectAllSplit requires that even short prompts go to the decode engine as caches, and get a single engine's answer.
func (r *router) expectAllSplit(decode *engine) {
	r.t.Helper()
	r.awaitFirstTransfer()
	single, before := startEngine(r.t, sim.Config{Instant: true}), decode.stat("transfers")
	prompts := []string{"hi", "Tell me about knots.", "long" + words(500)}
	for _, prompt := range prompts {
		body := chat(prompt, `"temperature":0,"max_tokens":12`)
		got := r.post(chatPath, body).ok(r.t)
		expect(r.t, "transfers", got.get("metrics.routing.transfer_outcomes").Raw, `["done"]`)
		expect(r.t, "the answer", got.text(), post(r.t, single.url+chatPath, body).ok(r.t).text())
	}
	expect(r.t, "transfers that the decode engine counts", decode.stat("transfers")-before, int64(len(prompts)))
}

func TestTheOtherRoutersPrefillDecodeCommandLinesSplitEveryRequest(t *testing.T) {
	t.Parallel()
	for name, line := range map[string]string{
		"vllm-router": "--policy consistent_hash --vllm-pd-disaggregation --kv-connector nixl --prefill P1 --prefill P2 --decode D1 " +
			"--host 127.0.0.1 --intra-node-data-parallel-size 1",
		"sglang-router": "--pd-disaggregation --prefill P1 9001 --prefill P2 none --decode D1 --policy cache_aware " +
			"--prefill-policy bucket --decode-policy power_of_two",
		"mini-lb": "--mini-lb --pd-disaggregation --prefill P1 --prefill P2 --decode D1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			decode := startTransferringEngine(t)
			urls := strings.NewReplacer("P1", startTransferringEngine(t).url, "P2", startTransferringEngine(t).url, "D1", decode.url)
			r := startRouter(t, strings.Fields(urls.Replace(line))...)
			r.awaitServing(3)
			expect(t, "the pools", get(t, r.api+"/workers").get("stats.[prefill_count,decode_count,regular_count]").Raw, "[2,1,0]")
			r.expectAllSplit(decode)
		})
	}
}

func TestEachPoolHasItsOwnPolicy(t *testing.T) {
	t.Parallel()
	flags := []string{"--pd-disaggregation", "--prefill-policy", "round_robin", "--decode-policy", "consistent_hash"}
	for _, pool := range []string{"--prefill", "--prefill", "--decode", "--decode"} {
		flags = append(flags, pool, startTransferringEngine(t).url)
	}
	r := startRouter(t, flags...)
	r.awaitServing(4)
	await(t, func() error {
		prefills, decodes := map[string]int{}, map[string]int{}
		for range 8 {
			routing := r.post(chatPath, chat(words(200)), "X-Session-ID", "one").ok(t).get("metrics.routing")
			prefills[routing.Get("prefill_workers.0").Str]++
			decodes[routing.Get("workers.0").Str]++
		}
		for name, count := range prefills {
			if name == "" || count != 4 || len(decodes) != 1 {
				return fmt.Errorf("prefills went to %v, and decodes to %v", prefills, decodes)
			}
		}
		return nil
	})
}

func TestPoolsCanBeNamedInTheConfigFileAndTheEnvironment(t *testing.T) {
	t.Parallel()
	prefill, decode := startTransferringEngine(t), startTransferringEngine(t)
	settings := fmt.Sprintf("pd_disaggregation: true\nprefill: [%s]\ndecode: [%s]\nprefill-policy: random\n", prefill.url, decode.url)
	fromFile := startRouter(t, "--config", writeFile(t, filepath.Join(t.TempDir(), "router.yaml"), settings))
	fromFile.expectAllSplit(decode)
	fromFile.stop()

	env := []string{"FLOTILLA_PD_DISAGGREGATION=true", "FLOTILLA_PREFILL=" + prefill.url, "FLOTILLA_DECODE=" + decode.url, "FLOTILLA_DECODE_POLICY=random"}
	awaitRouter(startWith(t, env, "router", onFreePorts...), "flotilla").expectAllSplit(decode)
}

func TestAnEngineThatIsInBothPoolsTakesEitherRole(t *testing.T) {
	t.Parallel()
	both, other := startTransferringEngine(t).url, startTransferringEngine(t).url
	r := startRouter(t, "--prefill", both, "--decode", both+"/v1", "--decode", other, "--worker-urls", other)
	r.awaitServing(2)
	expect(t, "the roles", get(t, r.admin+"/workers").get(fmt.Sprintf("[workers.#(url==%q).role,workers.#(url==%q).role]", both, other)).Raw, `["any","decode"]`)
}

func TestAdminCallsAddAndRemoveEnginesWithRoles(t *testing.T) {
	t.Parallel()
	prefill, decode := startTransferringEngine(t), startTransferringEngine(t)
	r := startRouter(t, "--pd-disaggregation")
	add := func(e *engine, fields string) reply {
		return post(t, r.admin+"/workers", fmt.Sprintf(`{"url":%q,%s}`, e.url, fields))
	}
	add(decode, `"worker_type":"decode"`)
	entry := r.admin + add(prefill, `"worker_type":"prefill","bootstrap_port":9001`).header.Get("Location")
	r.awaitServing(2)
	expect(t, "its type", get(t, entry).ok(t).get("worker_type").Str, "prefill")
	r.expectAllSplit(decode)
	expect(t, "adding it as another", add(prefill, `"worker_type":"decode"`).status, 409)

	sendDelete(t, entry).ok(t)
	expect(t, "prefill workers with none left", r.post(chatPath, chat("hi")).ok(t).get("metrics.routing.prefill_workers").Raw, "null")
	add(prefill, `"worker_type":"prefill"`)
	r.awaitFirstTransfer()
}

func TestLaunchedEnginesTransferWithNoSettingsOfTheirOwn(t *testing.T) {
	t.Parallel()
	r := startRouter(t, "--pd-disaggregation", "--prefill-policy", "round_robin")
	r.startWorker("p", "--role", "prefill", "--gpus", "0,1", "--", binary, "sim", "--instant", "--data-parallel-size", "2")
	r.startWorker("d", "--role", "decode", "--", binary, "sim", "--instant")
	r.awaitServing(5)
	served, round := map[string]bool{}, 0
	await(t, func() error {
		round++
		routing := r.post(chatPath, chat(fmt.Sprint(round, words(40)))).ok(t).get("metrics.routing")
		if routing.Get("transfer_outcomes").Raw == `["done"]` {
			served[routing.Get("prefill_workers.0").Str] = true
		}
		return differs(fmt.Sprint("ranks that have handed a cache over, of ", served), len(served), 4)
	})
}

func TestARoleThatCannotBePlayedEndsTheWorkerWithAdvice(t *testing.T) {
	t.Parallel()
	r := startRouter(t)
	for flags, says := range map[string]string{
		"--role both -- SIM":                                 "any",
		"--role any -- env llama-server -m m":                "leave out --role",
		"--transfer-host 127.0.0.1 -- SIM":                   "--transfer-host needs --role",
		"--role any --transfer-host 0.0.0.0 -- SIM":          "cannot be dialled",
		"--role any --transfer-host http://localhost -- SIM": "without scheme or port",
	} {
		worker := r.startWorker("w", strings.Fields(strings.Replace(flags, "SIM", binary+" sim", 1))...)
		expect(t, "failed with "+flags, worker.awaitExit() != 0, true)
		expectIn(t, worker.log(), says)
	}
}
