package launch

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const visibleDevices = "CUDA_VISIBLE_DEVICES"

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

// checkGPUs refuses a command that would not run on its group.
func checkGPUs(gpus []string, given flags, env variables) error {
	if gpus == nil {
		return nil
	}
	if env[visibleDevices] != strings.Join(gpus, ",") {
		return fmt.Errorf("the command sets %s, which would undo --gpus; remove one of them", visibleDevices)
	}
	if given.has("nnodes") {
		return nil
	}
	for _, name := range []string{"tensor-parallel-size", "tp-size", "tp"} {
		if size, _ := strconv.Atoi(given.value(name)); size > len(gpus) && given.value("distributed-executor-backend") != "ray" {
			return fmt.Errorf("the command's tensor-parallel size is %d, but each engine gets %d of --gpus; set --gpus-per-engine", size, len(gpus))
		}
	}
	return nil
}
