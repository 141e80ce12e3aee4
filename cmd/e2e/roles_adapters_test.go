package e2e

import "testing"

func TestAPairServesAnAdapterThatNeitherHasUsed(t *testing.T) {
	t.Parallel()
	f := startSimPair(t, withLoRA)
	const sql = `"model":"sql"`
	for _, path := range []string{"/adapters/first", "/adapters/second"} {
		f.loadAdapter("sql", path).ok(t)
		post(t, f.single.url+"/v1/load_lora_adapter", adapterBody("sql", path)).ok(t)
		await(t, func() error { return differs("the adapter's route", f.ask("one prompt", sql), fromPToD) })
		expect(t, "the route of the base model", f.ask("one prompt"), fromPToD)
		expect(t, "the route of a stream", f.ask("one prompt", sql, withUsage), fromPToD)
		f.unloadAdapter("sql").ok(t)
		post(t, f.single.url+"/v1/unload_lora_adapter", `{"lora_name":"sql"}`).ok(t)
	}
	expect(t, "wrong transfers", f.d.stat("wrong_transfers"), 0)
}
