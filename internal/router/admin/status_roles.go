package admin

import (
	"cmp"
	"fmt"

	"flotilla/internal/printable"
	"flotilla/internal/protocol"
	"flotilla/internal/router/fleet"
)

// RoleEntry is the workers of one model that have one role.
type RoleEntry struct {
	fleet.PoolName
	fleet.Pool
}

func roleEntries(view *fleet.View) []RoleEntry {
	entries, pools := []RoleEntry{}, view.Pools()
	for _, model := range view.Models {
		for _, role := range fleet.Roles {
			if name := (fleet.PoolName{Model: model.ID, Role: role}); pools[name].Workers > 0 {
				entries = append(entries, RoleEntry{name, pools[name]})
			}
		}
	}
	return entries
}

// unpairedWarnings names the ready workers that have a role and no partner. Those with one cause share a sentence.
func unpairedWarnings(view *fleet.View) (found []string) {
	var causes []string
	workersBy := map[string][]string{}
	for _, model := range view.Models {
		if model.Parent != "" {
			continue
		}
		teamOf := fleet.Teams(model.Ready, model.ID)
		for _, worker := range model.Ready {
			if teamOf[worker] == nil || worker.BaseModel() != model.ID {
				continue
			}
			if cause := whyUnpaired(worker, model, teamOf); cause != "" {
				if workersBy[cause] = append(workersBy[cause], worker.Name); len(workersBy[cause]) == 1 {
					causes = append(causes, cause)
				}
			}
		}
	}
	for _, cause := range causes {
		found = append(found, fmt.Sprintf("No partner for %s: %s.", printable.Some(workersBy[cause]), cause))
	}
	return found
}

// partnersJob is what a worker of each role needs of another.
var partnersJob = map[protocol.Role]string{protocol.RolePrefill: "decode", protocol.RoleDecode: "prefill", protocol.RoleAny: "prefill or decode"}

// whyUnpaired returns "" if the worker has a partner, and otherwise what keeps it from the nearest.
func whyUnpaired(worker *fleet.Worker, model *fleet.Model, teamOf map[*fleet.Worker]*fleet.Team) string {
	var sameKind, otherKind *fleet.Worker
	for _, other := range model.Ready {
		complements := worker.Prefills() && other.Decodes() || worker.Decodes() && other.Prefills()
		switch {
		case other == worker || !complements:
		case teamOf[other] == teamOf[worker]:
			return ""
		case other.Transfer.Kind == worker.Transfer.Kind:
			sameKind = cmp.Or(sameKind, other)
		default:
			otherKind = cmp.Or(otherKind, other)
		}
	}
	switch {
	case sameKind != nil:
		return howWeightsDiffer(worker, sameKind, model.ID)
	case otherKind != nil:
		return fmt.Sprintf("the engine is %.200s, but that of %s is %.200s", worker.Transfer.Kind, otherKind.Name, otherKind.Transfer.Kind)
	}
	return fmt.Sprintf("no other ready worker of %s can %s", model.ID, partnersJob[worker.Role])
}

func howWeightsDiffer(worker, other *fleet.Worker, modelID string) string {
	own, theirs := worker.WeightsOf(modelID), other.WeightsOf(modelID)
	var differences []protocol.Difference
	if own != nil && theirs != nil {
		differences = own.Differences(theirs)
	}
	if len(differences) == 0 && worker.WeightsVersion != other.WeightsVersion {
		differences = append(differences, protocol.DifferentVersion)
	}
	if len(differences) == 0 {
		return fmt.Sprintf("the weights are not measured, so nothing shows that %s has the same", other.Name)
	}
	return fmt.Sprintf("%s differs on %s in its %s", modelID, other.Name, protocol.JoinDifferences(differences))
}
