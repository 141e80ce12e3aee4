// Package known lists the kinds of engine.
package known

import (
	"flotilla/internal/worker/cmdline"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/engine/llamacpp"
	"flotilla/internal/worker/engine/ollama"
	"flotilla/internal/worker/engine/plain"
	"flotilla/internal/worker/engine/sglang"
	"flotilla/internal/worker/engine/vllm"
)

// Kinds are in the order in which a server is tried as each.
var Kinds = []engine.Kind{
	vllm.Kind,
	llamacpp.Kind,
	sglang.Kind,
	ollama.Kind,
	plain.Kind,
}

// Programs returns the commands of all kinds.
func Programs() (programs []cmdline.Program) {
	for _, kind := range Kinds {
		programs = append(programs, kind.Programs...)
	}
	return programs
}
