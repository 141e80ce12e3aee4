package launch

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const maxScript = 64 << 10

// variables is an environment, as far as it can be told without running anything.
type variables map[string]string

var assignment = regexp.MustCompile(`(?s)^([A-Za-z_]\w*)=(.*)$`)

func (v variables) assign(words ...string) {
	for _, word := range words {
		if match := assignment.FindStringSubmatch(word); match != nil {
			v[match[1]] = match[2]
		}
	}
}

// expand fills in $NAME and ${NAME:-default}, and leaves a $ where it cannot.
func (v variables) expand(text string) string {
	return os.Expand(text, func(reference string) string {
		name, fallback, hasFallback := strings.Cut(reference, ":-")
		if value := v[name]; value != "" {
			return value
		} else if hasFallback {
			return fallback
		}
		return "$" + name
	})
}

// reach says how a flag of ours can get to the engine.
type reach int

const (
	unreachable reach = iota
	asArguments       // appended to the command
	asShellText       // appended to the command's last word, which a shell runs
)

// unwrap finds the engine in a command, in the text of its `sh -c`, or in the
// script that it runs. It adds the assignments on the way to env.
func unwrap(args []string, env variables) (*kind, []string, reach) {
	if k, words := recognise(args); k != nil {
		env.assign(args[:len(args)-len(words)]...)
		return k, words, asArguments
	}
	for i, arg := range args {
		env.assign(arg)
		if isShell(arg) && i+2 < len(args) && strings.HasPrefix(args[i+1], "-") && strings.HasSuffix(args[i+1], "c") {
			k, words, isLast := findInShell(args[i+2], env)
			switch {
			case i+3 < len(args):
				return forward(k, words, args[i+4:])
			case isLast && !slices.Contains(words, "$@"):
				return k, words, asShellText
			}
			return k, words, unreachable
		}
		if k, words, _ := findInShell(readScript(arg, i > 0 && isShell(args[i-1])), env); k != nil {
			return forward(k, words, args[i+1:])
		}
	}
	return nil, nil, unreachable
}

// forward gives a script's arguments to an engine that is run with "$@".
func forward(k *kind, words, args []string) (*kind, []string, reach) {
	if at := slices.Index(words, "$@"); at >= 0 {
		return k, slices.Concat(words[:at], args, words[at+1:]), asArguments
	}
	return k, words, unreachable
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "zsh"}, filepath.Base(program))
}

// readScript returns "" for anything but a shell script.
func readScript(path string, givenToShell bool) string {
	if found, err := exec.LookPath(path); err == nil {
		path = found
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxScript))
	first, _, _ := strings.Cut(string(text), "\n")
	if givenToShell || strings.HasPrefix(first, "#!") && slices.ContainsFunc(strings.Fields(first), isShell) {
		return string(text)
	}
	return ""
}

var (
	shellToken = regexp.MustCompile(`(?s)#[^\n]*|[;&|()\n]|(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()'"\\])+`)
	wordPart   = regexp.MustCompile(`(?s)'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^'"\\]+`)
)

// findInShell returns the first engine that shell text runs, and whether nothing
// follows it. It knows quoting and plain variables, and no control flow.
func findInShell(text string, env variables) (k *kind, words []string, isLast bool) {
	tokens := shellToken.FindAllString(strings.ReplaceAll(strings.TrimSpace(text), "\\\n", " "), -1)
	var command []string
	for i, token := range append(tokens, ";") {
		if !strings.ContainsAny(token[:1], "#;&|()\n") {
			command = append(command, unquote(token, env))
			env.assign(command[len(command)-1])
			continue
		}
		if k, words := recognise(command); k != nil && command[0] != "echo" && slices.ContainsFunc(words, isSetting) {
			return k, words, i == len(tokens)
		}
		command = nil
	}
	return nil, nil, false
}

// isSetting tells running an engine from mentioning it, as in `command -v llama-server`.
func isSetting(word string) bool {
	return !strings.ContainsAny(word, "<>") && strings.Trim(word, "]") != ""
}

func unquote(word string, env variables) string {
	return wordPart.ReplaceAllStringFunc(word, func(part string) string {
		switch part[0] {
		case '\'':
			return part[1 : len(part)-1]
		case '"':
			return env.expand(part[1 : len(part)-1])
		case '\\':
			return part[1:]
		}
		return env.expand(part)
	})
}
