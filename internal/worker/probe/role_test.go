package probe

import (
	"strings"
	"testing"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

func TestARoleThatTheEngineCannotPlayIsExplained(t *testing.T) {
	producer := &engine.Transfer{Transfer: protocol.Transfer{Alone: true}, Role: protocol.RolePrefill}
	for _, c := range []struct {
		role     protocol.Role
		transfer *engine.Transfer
		advice   string
	}{
		{"", nil, ""},
		{"", producer, ""},
		{protocol.RolePrefill, producer, ""},
		{protocol.RoleAny, &engine.Transfer{}, ""},
		{protocol.RoleAny, nil, "Add a flag."},
		{protocol.RoleAny, producer, "--role prefill"},
		{"", &engine.Transfer{Role: protocol.RoleDecode}, "--role decode"},
	} {
		err := checkRole(c.role, engine.Traits{Transfer: c.transfer, TransferRemedy: "Add a flag."})
		if (err == nil) != (c.advice == "") || err != nil && !strings.Contains(err.Error(), c.advice) {
			t.Errorf("role %q with %+v: got %v, want %q", c.role, c.transfer, err, c.advice)
		}
	}
}
