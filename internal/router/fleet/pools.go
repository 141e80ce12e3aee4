package fleet

import "flotilla/internal/protocol"

// Roles has all that a worker can have, in the order of a request's legs.
var Roles = []protocol.Role{protocol.RolePrefill, protocol.RoleDecode, protocol.RoleAny}

// PoolName is a base model and a role.
type PoolName struct {
	Model string        `json:"model"`
	Role  protocol.Role `json:"role"`
}

// Pool adds up the workers that have one PoolName. Its load is that of all routers.
type Pool struct {
	Workers      int `json:"workers"`
	Ready        int `json:"ready_workers"`
	Sequences    int `json:"sequences"`
	QueuedTokens int `json:"queued_tokens"`
}

// Pools returns those that have a worker.
func (v *View) Pools() map[PoolName]Pool {
	pools := map[PoolName]Pool{}
	for _, worker := range v.Workers {
		name := PoolName{worker.BaseModel(), worker.Role}
		if name.Model == "" || name.Role == "" {
			continue
		}
		pool, load := pools[name], worker.Account.Statement().Total
		if pool.Workers++; worker.State == protocol.StateReady {
			pool.Ready++
		}
		pool.Sequences += load.Sequences
		pool.QueuedTokens += load.QueuedTokens
		pools[name] = pool
	}
	return pools
}
