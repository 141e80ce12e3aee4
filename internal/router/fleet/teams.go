package fleet

import (
	"fmt"
	"slices"

	"flotilla/internal/protocol"
)

// ServesAlone reports whether the worker can run a request whole.
func (w *Worker) ServesAlone() bool { return w.Transfer == nil || w.Transfer.Alone }

// Prefills reports whether the worker computes prompts for others.
func (w *Worker) Prefills() bool {
	return w.Transfer != nil && (w.Role == protocol.RolePrefill || w.Role == protocol.RoleAny)
}

// Decodes reports whether the worker takes prompts that others have computed.
func (w *Worker) Decodes() bool {
	return w.Transfer != nil && (w.Role == protocol.RoleDecode || w.Role == protocol.RoleAny)
}

// Team is workers that can split a model's requests among them: their engines are of one kind, and their weights match.
type Team struct {
	Prefillers []*Worker
	first      *Worker
}

// Teams sorts workers into teams. It leaves out those without a role.
func Teams(workers []*Worker, modelID string) map[*Worker]*Team {
	var teams []*Team
	var teamOf map[*Worker]*Team
	for _, worker := range workers {
		if !worker.Prefills() && !worker.Decodes() {
			continue
		}
		at := slices.IndexFunc(teams, func(team *Team) bool { return team.first.pairsWith(worker, modelID) })
		if at < 0 {
			at, teams = len(teams), append(teams, &Team{first: worker})
		}
		if worker.Prefills() {
			teams[at].Prefillers = append(teams[at].Prefillers, worker)
		}
		if teamOf == nil {
			teamOf = map[*Worker]*Team{}
		}
		teamOf[worker] = teams[at]
	}
	return teamOf
}

// pairsWith asks of an adapter only that no difference is known, since it is measured when it is first used. The
// worker that prefills has the last word.
func (w *Worker) pairsWith(other *Worker, modelID string) bool {
	own, theirs := w.WeightsOf(modelID), other.WeightsOf(modelID)
	if w.Transfer.Kind != other.Transfer.Kind || w.WeightsVersion != other.WeightsVersion || own == nil || theirs == nil {
		return false
	}
	if own.AdapterPath == "" {
		return own.Matches(theirs)
	}
	base, theirBase := w.WeightsOf(w.BaseModel()), other.WeightsOf(other.BaseModel())
	return base != nil && theirBase != nil && base.Matches(theirBase) && len(own.Differences(theirs)) == 0
}

// holdOutUnpaired takes the ready state from the workers that can serve only with a partner, and have none.
func holdOutUnpaired(workers []*Worker) {
	byModel := map[string][]*Worker{}
	for _, worker := range workers {
		if worker.State == protocol.StateReady && !worker.ServesAlone() {
			byModel[worker.BaseModel()] = append(byModel[worker.BaseModel()], worker)
		}
	}
	for modelID, dependent := range byModel {
		teamOf, decodes := Teams(dependent, modelID), map[*Team]bool{}
		for worker, team := range teamOf {
			decodes[team] = decodes[team] || worker.Decodes()
		}
		for worker, team := range teamOf {
			if len(team.Prefillers) == 0 {
				worker.Lacks = protocol.RolePrefill
			} else if !decodes[team] {
				worker.Lacks = protocol.RoleDecode
			} else {
				continue
			}
			worker.State = protocol.StateUnhealthy
			worker.Reason = fmt.Sprintf("it cannot serve alone, and no %s worker with its weights and engine (%s) is ready. "+
				"Weights count as the same only if both workers find the same files, or have the same --weights-version", worker.Lacks, worker.Transfer.Kind)
		}
	}
}
