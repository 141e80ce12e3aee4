package fleet

import (
	"cmp"
	"log/slog"
	"maps"

	"flotilla/internal/protocol"
)

// logChanges tells the operator how one view differs from the last.
func logChanges(log *slog.Logger, last, next *View) {
	gone := make(map[string]*Worker, len(last.Workers))
	for _, worker := range last.Workers {
		gone[worker.StartID] = worker
	}
	for _, worker := range next.Workers {
		before := gone[worker.StartID]
		delete(gone, worker.StartID)
		switch {
		case worker.reported:
		case before == nil:
			log.Info("worker joined", "worker", worker.Name, "link", worker.Addr)
		case before.State == worker.State && (before.mismatched || !worker.mismatched):
		case worker.State == protocol.StateReady:
			log.Info("worker is ready", "worker", worker.Name, "model", worker.BaseModel(), "max_model_len", worker.MaxModelLen)
		case worker.State == protocol.StateUnhealthy, worker.State == protocol.StateExcluded:
			log.Warn("worker is "+string(worker.State), "worker", worker.Name, "reason", worker.Reason)
		default:
			log.Info("worker changed state", "worker", worker.Name, "state", worker.State, "reason", worker.Reason)
		}
	}
	for _, worker := range gone {
		if !worker.reported {
			log.Info("worker left", "worker", worker.Name)
		}
	}
	logSharedNames(log, last, next)
	for _, model := range next.Models {
		logVariants(log, last.Model(model.ID), model)
		setBy := cmp.Or(model.LimitedBy, "--max-model-len")
		before := last.Model(model.ID)
		if before == nil {
			log.Info("serving model", "model", model.ID, "limit", model.Limit, "set_by", setBy)
			continue
		}
		fellBy, roseBy := setBy, before.LimitedBy
		if next.LengthPolicy == LengthFit {
			fellBy, roseBy = cmp.Or(before.LimitedBy, setBy), setBy
		}
		switch {
		case model.Limit < before.Limit:
			log.Warn("fleet limit fell", "model", model.ID, "from", before.Limit, "to", model.Limit, "caused_by", fellBy)
		case model.Limit > before.Limit:
			log.Info("fleet limit rose", "model", model.ID, "from", before.Limit, "to", model.Limit, "caused_by", roseBy, "set_by", setBy)
		}
	}
}

// logSharedNames warns of each name that more ready workers share than before.
func logSharedNames(log *slog.Logger, last, next *View) {
	shared := next.sharedNames()
	if len(shared) == 0 {
		return
	}
	known := last.sharedNames()
	for name, addrs := range shared {
		if len(addrs) > len(known[name]) {
			log.Warn("workers share a name; give each its own --name, or their metrics, stored responses and drains get mixed up", "worker", name, "links", addrs)
		}
	}
}

// sharedNames returns the link addresses under each name that several ready workers have.
// Other states do not count, because a worker's next life may start while the last one drains.
func (v *View) sharedNames() map[string][]string {
	addrs := map[string][]string{}
	for _, worker := range v.Workers {
		if worker.State == protocol.StateReady {
			addrs[worker.Name] = append(addrs[worker.Name], worker.Addr)
		}
	}
	maps.DeleteFunc(addrs, func(_ string, under []string) bool { return len(under) == 1 })
	return addrs
}
