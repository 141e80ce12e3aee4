package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// process is how one process sees the file system, which may be that of another container.
type process struct {
	root, cwd string
	hubCache  string // under root
	// started is up to a second early, since the kernel rounds the time of its boot down.
	started time.Time
}

// processesNaming returns the other processes whose command line has the model as an argument.
func processesNaming(model string) (found []process, err error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	names := func(arg string) bool {
		return arg == model || strings.HasPrefix(arg, "-") && strings.HasSuffix(arg, "="+model)
	}
	for _, proc := range all {
		if args, _ := proc.CmdLine(); proc.PID == os.Getpid() || !slices.ContainsFunc(args, names) {
			continue
		}
		p, err := inspect(proc)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("process %d, which names %s, is another user's", proc.PID, model)
		} else if err == nil { // or it has ended
			found = append(found, p)
		}
	}
	return found, nil
}

func inspect(proc procfs.Proc) (process, error) {
	stat, err := proc.Stat()
	if err != nil {
		return process{}, err
	}
	started, err := stat.StartTime()
	if err != nil {
		return process{}, err
	}
	environment, err := proc.Environ()
	folder := fmt.Sprintf("/proc/%d/", proc.PID)
	return process{root: folder + "root", cwd: folder + "cwd", hubCache: hubCache(environment), started: time.UnixMilli(int64(started * 1000))}, err
}

// hubCache is where huggingface_hub keeps models under this environment.
func hubCache(environment []string) string {
	variables := map[string]string{}
	for _, setting := range environment {
		name, value, _ := strings.Cut(setting, "=")
		variables[name] = value
	}
	home := cmp.Or(variables["HF_HOME"], cmp.Or(variables["XDG_CACHE_HOME"], variables["HOME"]+"/.cache")+"/huggingface")
	return cmp.Or(variables["HF_HUB_CACHE"], variables["HUGGINGFACE_HUB_CACHE"], home+"/hub")
}
