package demo

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

const (
	// listeners are the answers under way on which a prompt would be computed, if it were not split off.
	listeners = 8
	// longPromptSentences make a prompt of about half the fleet limit.
	longPromptSentences = 200
)

// EnginesWithRoles returns the simulators with one more, which computes prompts for them.
func EnginesWithRoles(binary string) []Engine {
	engines := append(SimulatedEngines(binary), simulator(binary, "sim-prefill", "16384"))
	for i := range engines {
		engines[i].Role = "decode"
		engines[i].Command = append(engines[i].Command, "--kv-transfer-config",
			`{"kv_connector":"NixlConnector","kv_role":"kv_both","kv_load_failure_policy":"recompute"}`)
	}
	engines[len(engines)-1].Role = "prefill"
	return engines
}

// showSplit sends a short and a long prompt to a busy fleet, and shows where the router had each computed.
func showSplit(ctx context.Context, router routerClient, model string, show display) error {
	var listening, begun sync.WaitGroup
	defer listening.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	for i := range listeners {
		begun.Add(1)
		listening.Go(func() {
			begin := sync.OnceFunc(begun.Done)
			defer begin()
			question := []message{{"user", fmt.Sprintf("Tell me story %d.", i)}}
			_, _ = router.stream(ctx, prose(1500), model, question, func(_, _, _ string) { begin() }) // it is cut off
		})
	}
	begun.Wait()

	show.heading(fmt.Sprintf("Two prompts, while %d answers are streaming", listeners))
	for _, prompt := range [][2]string{
		{"short", "What is a knot?"},
		{"long", "Sum up this log. " + strings.Repeat("The wind rose and we took in sail. ", longPromptSentences)},
	} {
		reply, err := router.chat(ctx, model, prompt[1])
		if err != nil {
			return err
		}
		fmt.Fprintf(show.out, "  The %s one %s.\n", prompt[0], describeRoute(gjson.GetBytes(reply.metrics, "routing")))
	}
	fmt.Fprintln(show.out, "  The router splits a request where that saves time, counting the answers that its prompt would hold up.")
	return nil
}

func describeRoute(routing gjson.Result) string {
	decoder := routing.Get("workers.@reverse.0").Str
	if routing.Get("transfer_outcomes").Raw != `["done"]` {
		return "ran whole on " + decoder
	}
	route := fmt.Sprintf("was computed on %s and answered by %s", routing.Get("prefill_workers.0").Str, decoder)
	if took := routing.Get("transfer_time_ms"); took.Type == gjson.Number {
		route += fmt.Sprintf(", after a transfer of %.0f ms", took.Num)
	}
	return route
}
