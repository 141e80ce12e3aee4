package launch

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"flotilla/internal/worker/cmdline"
)

// variables is an environment.
type variables map[string]string

var assignment = regexp.MustCompile(`(?s)^([A-Za-z_]\w*)=(.*)$`)

// with returns a copy that has the assignments among words.
func (v variables) with(words ...string) variables {
	extended := variables{}
	maps.Copy(extended, v)
	for _, word := range words {
		if match := assignment.FindStringSubmatch(word); match != nil {
			extended[match[1]] = match[2]
		}
	}
	return extended
}

// invocation is a start of a program.
type invocation struct {
	args []string
	env  variables
	dir  string // empty for the worker's own
	// depth counts the scripts that it is started from.
	depth int
	// confined says that it may not see the worker's files.
	confined bool
}

// sighting is a start of a known engine. Its args are those that the engine gets.
type sighting struct {
	invocation
	program *cmdline.Program
}

// reach says how a flag of ours can get to the engine.
type reach int

const (
	unreachable reach = iota
	asArguments       // appended to the command
	asShellText       // appended to the command's last word, which a shell runs
)

func (r reach) add(command, words []string) []string {
	command = slices.Clone(command)
	switch r {
	case asArguments:
		command = append(command, words...)
	case asShellText:
		text := &command[len(command)-1]
		*text = strings.TrimSpace(*text)
		for _, word := range words {
			if strings.ContainsAny(word, " \t'\"\\$`&;|<>()*?") { // as a path may
				word, _ = syntax.Quote(word, syntax.LangPOSIX)
			}
			*text += " " + word
		}
	}
	return command
}

// finder looks for the engines that it knows.
type finder []cmdline.Program

// findReach finds the engine of a command, or nil, and tries which way added flags get to it.
func (f finder) findReach(command []string, env variables) (*sighting, reach) {
	engine := f.find(invocation{args: command, env: env})
	marks := []string{"--first-mark", "--second-mark"}
	for _, way := range []reach{asArguments, asShellText} {
		if marked := f.find(invocation{args: way.add(command, marks), env: env}); marked != nil {
			if at := slices.Index(marked.args, marks[0]); at >= 0 && slices.Index(marked.args, marks[1]) == at+1 {
				marked.args = slices.Delete(marked.args, at, at+len(marks))
				return marked, way
			}
		}
	}
	return engine, unreachable
}

// find looks among the words of a command, behind whatever wraps the engine, then in
// the text of its `sh -c` or in the script that it runs.
func (f finder) find(start invocation) *sighting {
	args := start.args
	from := func(i int, own []string) invocation {
		return invocation{args: own, env: start.env.with(args[:i]...), dir: start.dir, depth: start.depth, confined: start.confined || mayConfine(args[:i])}
	}
	for i := range args {
		for p := range f {
			if own, found := f[p].Match(args[i:]); found && (start.depth == 0 || serves(args, i, own)) {
				return &sighting{from(i, own), &f[p]}
			}
		}
	}
	for i, arg := range args {
		afterShell := i > 0 && isShell(args[i-1])
		if afterShell && i+1 < len(args) && strings.HasPrefix(arg, "-") && strings.HasSuffix(arg, "c") {
			return f.rehearse(args[i+1], args[i-1], from(i, args[min(i+3, len(args)):]))
		}
		// Within a script, a later word is as likely to be copied or made executable as to be run.
		if start.depth > 0 && i > 0 && !afterShell {
			continue
		}
		if text := readScript(arg, start.dir, afterShell); text != "" {
			if engine := f.rehearse(text, arg, from(i, args[i+1:])); engine != nil {
				return engine
			}
		}
	}
	return nil
}

// serves tells a script's start of an engine, whose command begins at args[at], from
// a mention of its program's name and from a question to it.
func serves(args []string, at int, own []string) bool {
	if slices.Contains(own, "--version") || slices.Contains(own, "--help") {
		return false
	}
	hasSubcommand := len(args)-len(own)-at > 1
	return at == 0 || hasSubcommand || slices.ContainsFunc(own, func(word string) bool { return strings.HasPrefix(word, "-") })
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh"}, filepath.Base(program))
}
