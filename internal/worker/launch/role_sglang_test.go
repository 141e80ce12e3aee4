package launch

import (
	"strconv"
	"strings"
	"testing"

	"flotilla/internal/protocol"
)

const sglangCommand = "python -m sglang.launch_server --model-path m"

func TestSGLangGetsTheFlagsOfItsRole(t *testing.T) {
	for _, role := range []protocol.Role{protocol.RolePrefill, protocol.RoleDecode} {
		ports := map[string]bool{}
		for _, call := range started(t, orderOf(role, sglangCommand, []string{"0"}, []string{"1"})) {
			if got := strings.Join(append(call.Flags["host"], call.Flags.Value("disaggregation-mode"), call.Env["SGLANG_HOST_IP"]), " "); got != "127.0.0.1 "+string(role)+" 127.0.0.1" {
				t.Errorf("as %s it gets %s", role, got)
			}
			if hold, _ := strconv.Atoi(call.Env["SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE_TIMEOUT"]); (hold >= 600) != (role == protocol.RoleDecode) {
				t.Errorf("as %s it holds a failed transfer's pages for %d s", role, hold)
			}
			ports[call.Flags.Value("port")], ports[call.Flags.Value("disaggregation-bootstrap-port")] = true, true
		}
		if delete(ports, ""); len(ports) != map[protocol.Role]int{protocol.RolePrefill: 4, protocol.RoleDecode: 2}[role] {
			t.Errorf("as %s two engines get the ports %v", role, ports)
		}
	}
	call := started(t, orderOf(protocol.RolePrefill, "SGLANG_HOST_IP=192.0.2.1 "+sglangCommand+" --host 0.0.0.0 --disaggregation-mode prefill --disaggregation-bootstrap-port 9000"))[0]
	if got := call.Flags.Value("host") + " " + call.Flags.Value("disaggregation-bootstrap-port") + " " + call.Env["SGLANG_HOST_IP"]; got != "0.0.0.0 9000 192.0.2.1" {
		t.Errorf("the operator's settings become %s", got)
	}
	if call := started(t, orderOf("", sglangCommand))[0]; call.Flags.Has("disaggregation-mode", "disaggregation-bootstrap-port") || call.Env["SGLANG_HOST_IP"] != "" {
		t.Errorf("without a role it gets %v", call)
	}
}

func TestARoleThatSGLangCannotPlayIsRefused(t *testing.T) {
	for says, order := range map[string]Order{
		"--role any does not work":              orderOf(protocol.RoleAny, sglangCommand),
		"give the worker --role prefill":        orderOf(protocol.RoleDecode, sglangCommand+" --disaggregation-mode prefill"),
		"give the worker --role decode":         orderOf("", sglangCommand+" --disaggregation-mode decode"),
		"leave one of them out":                 orderOf(protocol.RoleDecode, sglangCommand+" --disaggregation-mode null"),
		"give the engine --disaggregation-mode": orderOf(protocol.RoleDecode, "sh -c sglang~serve~|~tee"),
		"2 engines cannot share the port":       orderOf(protocol.RolePrefill, sglangCommand+" --disaggregation-bootstrap-port 9000", []string{"0"}, []string{"1"}),
	} {
		if _, err := order.Plans(); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", order.Command, err, says)
		}
	}
}
