//go:build llamacpp

package e2e

import "testing"

func TestLlamaCppPenaltiesGoOnCountingAfterACut(t *testing.T) {
	engine := startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024")
	cutWithSettings(t, engine.url, engine.url, map[string]bool{
		`"temperature":0,"presence_penalty":1.5,"frequency_penalty":1`: true,
		`"temperature":0,"repeat_penalty":1.5,"repeat_last_n":12`:      true,
		`"temperature":0,"dry_multiplier":3,"dry_allowed_length":1`:    true,
		`"temperature":0,"mirostat":2`:                                 false,
		`"seed":7,"ignore_eos":true`:                                   false,
	})
}

func TestLlamaCppDefaultsThatCannotBeResumedAreNoticed(t *testing.T) {
	plain, flagged := startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024"), startLlama(t, 256, "--parallel", "4", "--ctx-size", "1024", "--mirostat", "2")
	cutWithSettings(t, flagged.url, plain.url, map[string]bool{`"temperature":0`: false, `"temperature":0,"mirostat":0`: true})
}
