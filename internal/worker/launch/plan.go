// Package launch runs an engine from the operator's command: it chooses the port,
// switches statistics on, restarts the engine, and leaves none of its processes behind.
package launch

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

const portPlaceholder = "{port}"

// Plan is how one engine is started, and where it will listen.
type Plan struct {
	args, env []string
	reach     reach

	host, port string
	// address and statistics are the flags that we add.
	address, statistics []string
	keys                []string
	adminKey            string
	// untold says that only the variable PORT tells the engine its port.
	untold bool
}

// NewPlans returns a plan for each group of GPUs, or one plan if there are none.
func NewPlans(command, env []string, gpuGroups [][]string) ([]*Plan, error) {
	if _, err := exec.LookPath(command[0]); err != nil {
		return nil, fmt.Errorf("the engine's command: %w", err)
	}
	// The worker's settings hold secrets, and `flotilla sim` would take them for its own.
	env = slices.DeleteFunc(slices.Clone(env), func(entry string) bool { return strings.HasPrefix(entry, "FLOTILLA_") })
	if len(gpuGroups) == 0 {
		gpuGroups = [][]string{nil}
	}
	var plans []*Plan
	for _, gpus := range gpuGroups {
		plan, err := newPlan(command, env, gpus)
		if err != nil {
			return nil, err
		}
		if plan.port != portPlaceholder && len(gpuGroups) > 1 {
			return nil, fmt.Errorf("%d engines cannot share port %s; take the port out of the command, or write %s for it",
				len(gpuGroups), plan.port, portPlaceholder)
		}
		if err := plan.choosePort(plans); err != nil {
			return nil, err
		}
		plans = append(plans, plan)
	}
	return plans, nil
}

func newPlan(command, environment, gpus []string) (*Plan, error) {
	// Python holds its output back when it goes to a pipe. Later entries win.
	p := &Plan{args: command, env: append([]string{"PYTHONUNBUFFERED=1"}, environment...)}
	if gpus != nil {
		p.env = append(p.env, visibleDevices+"="+strings.Join(gpus, ","))
	}
	env := variables{}
	env.assign(p.env...)
	env["PORT"] = portPlaceholder

	k, words, reach := unwrap(command, env)
	given := parseFlags(command)
	if k != nil {
		given = parseFlags(words)
		given.addIndirect(k, env)
	}
	if err := checkGPUs(gpus, given, env); err != nil {
		return nil, err
	}
	p.reach, p.host, p.port = reach, given.value("host"), given.value("port")
	p.keys = slices.DeleteFunc(given["api-key"], func(key string) bool { return key == "" })
	p.adminKey = given.value("admin-api-key")

	placed := slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, portPlaceholder) })
	switch {
	case placed && p.port != portPlaceholder:
		p.host, p.port = "", portPlaceholder // a wrapper maps it to the engine's own
	case p.port != "" && p.port != portPlaceholder:
	case k == nil:
		p.untold = p.port == "" && env["PORT"] == portPlaceholder
		p.port = cmp.Or(p.port, env["PORT"])
	case reach == unreachable:
		p.port = cmp.Or(p.port, parseFlags(command).value("port"), k.defaultPort)
	default:
		if p.host == "" {
			p.address = append(p.address, "--host", "127.0.0.1")
		}
		if p.port == "" {
			p.address, p.port = append(p.address, "--port", portPlaceholder), portPlaceholder
		}
	}
	if reach != unreachable {
		p.statistics = slices.DeleteFunc(k.statistics(given, env), func(flag string) bool { return given.has(flagName(flag)) })
	}
	switch {
	case p.host == "::":
		p.host = "::1"
	case p.host == "", p.host == "0.0.0.0", strings.Contains(p.host, "$"):
		p.host = "127.0.0.1"
	}
	return p, nil
}

// choosePort keeps below the range of outgoing connections, which could take the
// port while the engine loads or restarts.
func (p *Plan) choosePort(others []*Plan) error {
	if p.port != portPlaceholder {
		if port, err := strconv.ParseUint(p.port, 10, 16); err != nil || port == 0 {
			return fmt.Errorf("cannot tell the engine's port from %q; leave it out, or write a number or %s", p.port, portPlaceholder)
		}
		return nil
	}
	err := errors.New("all are taken")
	for range 100 {
		p.port = strconv.Itoa(10000 + rand.IntN(10000))
		if slices.ContainsFunc(others, func(other *Plan) bool { return other.port == p.port }) {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", p.hostPort()); err == nil {
			return listener.Close()
		}
	}
	return fmt.Errorf("find a free port for the engine: %w", err)
}

func (p *Plan) hostPort() string { return net.JoinHostPort(p.host, p.port) }

// URL returns the engine's base URL, which holds across restarts.
func (p *Plan) URL() string { return "http://" + p.hostPort() }

// APIKey returns the key that the command gives the engine, or "".
func (p *Plan) APIKey() string {
	if len(p.keys) == 0 {
		return ""
	}
	return p.keys[0]
}

// AdminKey returns the key that the command gives the engine for its control routes, or "".
func (p *Plan) AdminKey() string { return p.adminKey }

// command returns the arguments and environment, with these flags for statistics.
func (p *Plan) command(statistics []string) (args, env []string) {
	args = slices.Clone(p.args)
	switch added := slices.Concat(p.address, statistics); p.reach {
	case asArguments:
		args = append(args, added...)
	case asShellText:
		text := &args[len(args)-1]
		*text = strings.Join(append([]string{strings.TrimSpace(*text)}, added...), " ")
	}
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], portPlaceholder, p.port)
	}
	return args, append(slices.Clone(p.env), "PORT="+p.port)
}
