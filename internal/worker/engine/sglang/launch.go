package sglang

import "flotilla/internal/worker/cmdline"

var programs = []cmdline.Program{{Commands: []string{"sglang serve", "-m sglang.launch_server"}, DefaultPort: "30000", Read: readCommand}}

func readCommand(call cmdline.Call) cmdline.Setup {
	call.Flags.DefaultToYAML(call.ReadFile("config"))
	call.TakeVariable("admin-api-key", "SGLANG_ADMIN_API_KEY")
	setup := call.Setup()
	setup.Flags = []string{"--enable-metrics", "--enable-cache-report"}
	return setup
}
