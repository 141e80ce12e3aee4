package launch

import (
	"slices"
	"strings"
	"testing"
)

func TestWhichGPUsEachEngineSees(t *testing.T) {
	long := strings.NewReplacer("CUDA", cudaDevices, "HIP", hipDevices, "ROCR", rocrDevices, "ZE", intelDevices)
	for name, c := range map[string]struct {
		inherited, gpus, command string
		// want has the lists of each engine, or a part of the error.
		want []string
	}{
		"a whole machine":           {gpus: "2,3", want: []string{"CUDA=2 ZE=2", "CUDA=3 ZE=3"}},
		"a ROCm image":              {inherited: "HIP=0,1,2,3", gpus: "2,3", want: []string{"CUDA=2 HIP=2 ZE=2", "CUDA=3 HIP=3 ZE=3"}},
		"Slurm on NVIDIA":           {inherited: "CUDA=4,6", gpus: "0,1", want: []string{"CUDA=4 ZE=4", "CUDA=6 ZE=6"}},
		"Slurm on AMD":              {inherited: "ROCR=4,6", gpus: "0,1", want: []string{"CUDA=0 ROCR=4,6 ZE=0", "CUDA=1 ROCR=4,6 ZE=1"}},
		"Slurm on Intel":            {inherited: "ZE=4,6", gpus: "1", want: []string{"CUDA=6 ZE=6"}},
		"Intel's tiles":             {inherited: "ZE=0.0,0.1", gpus: "1", want: []string{"CUDA=0.1 ZE=0.1"}},
		"the list repeated":         {inherited: "CUDA=1,2", gpus: "1,2", want: []string{"CUDA=1 ZE=1", "CUDA=2 ZE=2"}},
		"AMD's list repeated":       {inherited: "ROCR=4,6", gpus: "4,6", want: []string{"CUDA=0 ROCR=4,6 ZE=0", "CUDA=1 ROCR=4,6 ZE=1"}},
		"by UUID and by place":      {inherited: "CUDA=GPU-a,GPU-b,GPU-c", gpus: "GPU-c,0", want: []string{"CUDA=GPU-c ZE=GPU-c", "CUDA=GPU-a ZE=GPU-a"}},
		"another job's GPU":         {inherited: "CUDA=4,6", gpus: "0,2", want: []string{"number them from 0 to 1"}},
		"another job's on AMD":      {inherited: "ROCR=4,6", gpus: "2", want: []string{"number them from 0 to 1"}},
		"two lists at odds":         {inherited: "CUDA=0 HIP=1", gpus: "0", want: []string{"unset one of them"}},
		"a command with its list":   {gpus: "0", command: "env HIP=1", want: []string{"would undo --gpus"}},
		"a command that empties it": {gpus: "0", command: "env CUDA=", want: []string{"would undo --gpus"}},
		"a command that agrees":     {gpus: "1", command: "env HIP=1", want: []string{"CUDA=1 ZE=1"}},
	} {
		groups, _ := GroupGPUs(strings.Split(c.gpus, ","), 1)
		plans, err := Order{Command: words(long.Replace(c.command) + " true"), Env: words(long.Replace(c.inherited)), GPUGroups: groups}.Plans()
		if err != nil {
			if !strings.Contains(err.Error(), c.want[0]) {
				t.Errorf("%s: %v", name, err)
			}
			continue
		}
		var got []string
		for _, plan := range plans {
			_, env := plan.command(nil)
			var lists []string
			for _, short := range []string{"CUDA", "HIP", "ROCR", "ZE"} {
				if list, set := (variables{}).with(env...)[long.Replace(short)]; set {
					lists = append(lists, short+"="+list)
				}
			}
			got = append(got, strings.Join(lists, " "))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
