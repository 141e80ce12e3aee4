package probe

import (
	"cmp"
	"fmt"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

// roleError marks an error of checkRole.
type roleError struct{ error }

// checkRole returns why a worker with this role, or with none, cannot use the engine.
func checkRole(role protocol.Role, traits engine.Traits) error {
	switch transfer := traits.Transfer; {
	case role == "" && (transfer == nil || transfer.Alone):
		return nil
	case transfer == nil:
		return fmt.Errorf("the worker has --role %s, but its engine cannot hand a prompt's cache to another. %s", role,
			cmp.Or(traits.TransferRemedy, "Leave out --role, or use vLLM or SGLang."))
	case role == "":
		return fmt.Errorf("its engine cannot run a request whole. Give the worker --role %s", cmp.Or(transfer.Role, protocol.RoleAny))
	case transfer.Role != "" && transfer.Role != role:
		return fmt.Errorf("the worker has --role %s, but its engine was started only to %s. Give the worker --role %[2]s, or start the engine for the other role", role, transfer.Role)
	}
	return nil
}
