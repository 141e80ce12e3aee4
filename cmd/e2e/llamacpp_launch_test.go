//go:build llamacpp

package e2e

import (
	"fmt"
	"testing"
)

func TestLlamaCppKeepsItsLimitUnderLoadWhenLaunched(t *testing.T) {
	for name, command := range map[string][]string{
		"by flags":     {llamaScript, "serve", gpt2Model, "--ctx-size", "256"},
		"by variables": {"sh", "-c", llamaScript + " serve " + gpt2Model + " --ctx-size 256 --port $PORT; echo ended"},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRouter(t)
			e := r.launch("a", append([]string{"--"}, command...)...)
			expect(t, "limit", r.limit(), 256)
			replies := make(chan reply)
			for i := range 3 {
				go func() {
					got, _ := call(t.Context(), "POST", r.api+completionPath, completion(fmt.Sprint(i, words(150)), `"max_tokens":60,"ignore_eos":true`))
					replies <- got
				}()
			}
			for _, got := range []reply{<-replies, <-replies, <-replies} {
				expect(t, "tokens and attempts", got.ok(t).get("[usage.completion_tokens,metrics.routing.attempts]").Raw, "[60,1]")
			}
			expect(t, "status without the key that it was given", post(t, e.url+chatPath, chat("hi")).status, 401)
		})
	}
}
