//go:build deploy && netns && linux

package e2e

import (
	"slices"
	"strings"
	"syscall"
)

// assignments returns the NAME=VALUE lines of a unit or an environment file.
func assignments(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "#") && strings.Contains(line, "=") {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// startUnit runs a unit's command as systemd would, but for its sandboxing.
func startUnit(machine box, file, instance string) *process {
	var command []string
	text := strings.NewReplacer("%i", instance, "%H", "machine").Replace(textOf(machine.t, machine.root+file))
	service := machine
	service.env = slices.Clone(machine.env)
	for _, line := range assignments(text) {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "User":
			service.user = value
		case "StateDirectory":
			machine.run("install", "-d", "-o", service.user, "/var/lib/"+value)
		case "WorkingDirectory":
			service.dir = value
		case "Environment":
			service.env = append(service.env, strings.Fields(value)...)
		case "EnvironmentFile":
			if path, optional := strings.CutPrefix(value, "-"); !optional || machine.has(path) {
				service.env = append(service.env, assignments(textOf(machine.t, machine.root+path))...)
			}
		case "ExecStart":
			command = strings.Fields(value)
		}
	}
	expect(machine.t, file+" names a user", service.user != "", true)
	// The shell, too, splits a variable into words, and drops an empty one.
	return service.start("sh", "-c", "exec "+strings.Join(command, " "))
}

// checkUnits runs the units that were installed in a directory, with the settings that came with them.
func checkUnits(machine box, dir string) {
	t := machine.t
	// It exits with 0 after most complaints.
	expect(t, "what systemd-analyze says", machine.run("sh", "-c", "systemd-analyze verify flotilla-router.service flotilla-worker@sim.service 2>&1"), "")

	machine.write("/etc/flotilla/router.env", "FLOTILLA_API_KEY=hush\n", 0o600)
	machine.write("/etc/flotilla/engines/attached.env", "FLOTILLA_ENGINE_URL=http://127.0.0.1:8000\n", 0o644)
	engine := machine.start("flotilla", "sim")
	services := []*process{
		startUnit(machine, dir+"/flotilla-worker@.service", "sim"),
		startUnit(machine, dir+"/flotilla-worker@.service", "attached"),
		startUnit(machine, dir+"/flotilla-router.service", ""),
	}
	services[2].awaitReply("http://127.0.0.1:29000/workers", readyWorkersAre(2))
	expectIn(t, get(t, "http://127.0.0.1:29000/workers").body, `"machine-sim"`)
	expect(t, "the status without a key", get(t, "http://127.0.0.1:30000/v1/models").status, 401)
	expectStreamOutlives(t, "http://127.0.0.1:30000", "hush", func() {
		for _, service := range services {
			service.signal(syscall.SIGTERM)
		}
	})
	for _, service := range services {
		expect(t, "the exit code", service.awaitExit(), 0)
	}
	engine.stop()
}
