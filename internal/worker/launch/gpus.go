package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The variables that list the GPUs of a process. ROCm takes NVIDIA's list as well as its
// own, and applies either to what rocrDevices has left.
const (
	cudaDevices  = "CUDA_VISIBLE_DEVICES"
	hipDevices   = "HIP_VISIBLE_DEVICES"
	rocrDevices  = "ROCR_VISIBLE_DEVICES"
	intelDevices = "ZE_AFFINITY_MASK"
)

// GroupGPUs divides GPUs among engines. A perEngine of 0 means one each.
func GroupGPUs(gpus []string, perEngine int) ([][]string, error) {
	if len(gpus) == 0 && perEngine > 0 {
		return nil, errors.New("--gpus-per-engine needs --gpus")
	}
	gpus = slices.Clone(gpus)
	for i := range gpus {
		if gpus[i] = strings.TrimSpace(gpus[i]); gpus[i] == "" {
			return nil, errors.New("--gpus has an empty entry")
		} else if slices.Contains(gpus[:i], gpus[i]) {
			return nil, fmt.Errorf("--gpus names GPU %s twice", gpus[i])
		}
	}
	perEngine = max(perEngine, 1)
	if len(gpus)%perEngine != 0 {
		return nil, fmt.Errorf("the %d GPUs of --gpus do not divide into groups of --gpus-per-engine %d", len(gpus), perEngine)
	}
	return slices.Collect(slices.Chunk(gpus, perEngine)), nil
}

// confine returns, for each group, the assignments that leave an engine only those GPUs.
func confine(groups [][]string, inherited variables) ([][]string, error) {
	cuda, hip, intel := inherited[cudaDevices], inherited[hipDevices], inherited[intelDevices]
	if cuda != "" && hip != "" && cuda != hip {
		return nil, fmt.Errorf("--gpus cannot tell whether to choose from %s=%s or %s=%s; unset one of them", cudaDevices, cuda, hipDevices, hip)
	}
	if intel == "default" {
		intel = ""
	}
	all := slices.Concat(groups...)
	type list struct{ variable, within string }
	lists := []list{{cudaDevices, cmp.Or(cuda, hip, intel)}, {intelDevices, cmp.Or(intel, cuda, hip)}}
	if hip != "" {
		// Only then, since what changes the one list later would leave the two at odds.
		lists = append(lists, list{hipDevices, hip})
	}
	if rocr := inherited[rocrDevices]; rocr != "" && lists[0].within == "" {
		chosen, err := choose(all, rocr)
		if err != nil {
			return nil, err
		}
		for i, gpu := range chosen {
			all[i] = strconv.Itoa(slices.Index(splitList(rocr), gpu))
		}
	}
	assignments := make([][]string, len(groups))
	for _, list := range lists {
		chosen, err := choose(all, list.within)
		if err != nil {
			return nil, err
		}
		for i, group := range groups {
			assignments[i] = append(assignments[i], list.variable+"="+strings.Join(chosen[:len(group)], ","))
			chosen = chosen[len(group):]
		}
	}
	return assignments, nil
}

// choose takes numbers as places in the list that the worker has inherited, as an engine
// would, so that no engine gets a GPU of another job. gpus may also repeat the whole list.
func choose(gpus []string, inherited string) ([]string, error) {
	own := splitList(inherited)
	if inherited == "" || slices.Equal(slices.Sorted(slices.Values(gpus)), slices.Sorted(slices.Values(own))) {
		return gpus, nil
	}
	chosen := make([]string, len(gpus))
	for i, gpu := range gpus {
		switch place, err := strconv.Atoi(gpu); {
		case err == nil && place >= 0 && place < len(own):
			chosen[i] = own[place]
		case err != nil && slices.Contains(own, gpu):
			chosen[i] = gpu
		default:
			return nil, fmt.Errorf("--gpus names GPU %s, but the environment leaves this process only the GPUs %s; number them from 0 to %d", gpu, inherited, len(own)-1)
		}
	}
	return chosen, nil
}

func splitList(list string) []string { return strings.Split(strings.ReplaceAll(list, " ", ""), ",") }

// checkGPUs refuses a command that would not run on its group. given is the environment
// of the command, and seen that of the engine.
func checkGPUs(count, tensorParallel int, given, seen variables) error {
	for _, variable := range []string{cudaDevices, hipDevices, rocrDevices, intelDevices} {
		// A script may copy the list from one vendor's variable to another's.
		if list := seen[variable]; list != given[variable] && list != given[cudaDevices] && (list != "" || variable == cudaDevices) {
			return fmt.Errorf("the command sets %s, which would undo --gpus; remove one of them", variable)
		}
	}
	if tensorParallel > count {
		return fmt.Errorf("the command's tensor-parallel size is %d, but each engine gets %d of --gpus; set --gpus-per-engine", tensorParallel, count)
	}
	return nil
}
