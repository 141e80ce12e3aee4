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

// dependentTeams returns the teams of those counted workers that can serve only with a partner.
func dependentTeams(workers []*Worker, counts func(*Worker) bool) map[*Team][]*Worker {
	byModel := map[string][]*Worker{}
	for _, worker := range workers {
		if !worker.ServesAlone() && counts(worker) {
			byModel[worker.BaseModel()] = append(byModel[worker.BaseModel()], worker)
		}
	}
	members := map[*Team][]*Worker{}
	for modelID, dependent := range byModel {
		for worker, team := range Teams(dependent, modelID) {
			members[team] = append(members[team], worker)
		}
	}
	return members
}

// holdOutUnpaired takes the ready state from those of them that have none.
func holdOutUnpaired(workers []*Worker) {
	for team, members := range dependentTeams(workers, func(w *Worker) bool { return w.State == protocol.StateReady }) {
		lacking := protocol.RolePrefill
		if len(team.Prefillers) > 0 {
			if lacking = protocol.RoleDecode; slices.ContainsFunc(members, (*Worker).Decodes) {
				continue
			}
		}
		for _, worker := range members {
			worker.State, worker.Lacks = protocol.StateUnhealthy, lacking
			worker.Reason = fmt.Sprintf("it cannot serve alone, and no %s worker with its weights and engine (%s) is ready. "+
				"Weights count as the same only if both workers find the same files, or have the same --weights-version", lacking, worker.Transfer.Kind)
		}
	}
}

// limitToPartners lowers their limits to the most that a pair of their team can hold.
func limitToPartners(workers []*Worker) {
	for _, members := range dependentTeams(workers, (*Worker).bindsLimit) {
		largest := map[protocol.Role]int{}
		for _, worker := range members {
			largest[worker.Role] = max(largest[worker.Role], worker.MaxModelLen)
		}
		if most := min(largest[protocol.RolePrefill], largest[protocol.RoleDecode]); most > 0 {
			for _, worker := range members {
				worker.MaxModelLen = min(worker.MaxModelLen, most)
			}
		}
	}
}
