package sglang

import (
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/cmdline"
)

var programs = []cmdline.Program{{Commands: []string{"sglang serve", "-m sglang.launch_server"}, DefaultPort: "30000", Read: readCommand}}

func readCommand(call cmdline.Call) cmdline.Setup {
	call.Flags.DefaultToYAML(call.ReadFile("config"))
	call.TakeVariable("admin-api-key", "SGLANG_ADMIN_API_KEY")
	setup := call.Setup()
	setup.Flags = []string{"--enable-metrics", "--enable-cache-report"}
	// It has no variable for a key, and takes only one config file.
	if !call.Flags.Has("config") {
		setup.KeyFile = &cmdline.KeyFile{Flag: "--config", Pattern: "flotilla-sglang-*.yaml", Text: func(key string) []byte {
			return []byte("api-key: " + jsonedit.String(key) + "\n")
		}}
	}
	return setup
}
