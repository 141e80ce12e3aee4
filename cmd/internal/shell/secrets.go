package shell

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
)

// guardTag marks a flag without which a door is open. An empty value is an error
// there, since it comes of a variable or a template that was not filled in.
const guardTag = "guard"

// maxTypos is how many wrong characters still make a variable a near miss.
const maxTypos = 2

var (
	errEmptyGuard = errors.New("the value is empty; give one, or leave the setting out to go without")

	// placeholder is what Kubernetes, systemd and templates leave of a value that they lack.
	placeholder = regexp.MustCompile(`^(\$\{\w+\}|\$\(\w+\)|<no value>)$`)
	// keyVariable is how people guess at the variable of a key. It takes in none that
	// Kubernetes makes for a Service, nor one for another program, such as FLOTILLA_HF_TOKEN.
	keyVariable = regexp.MustCompile(`^` + EnvPrefix + `((ROUTER|WORKER|API|ADMIN|CLUSTER|ENGINE|AUTH|ACCESS|SECRET)_)*(KEY|SECRET|TOKEN|PASSWORD)S?(_FILE|_PATH|_?\d+)?$`)
)

// checkGuards refuses an empty value from the source that counts for each flag.
func checkGuards(ctx *kong.Context) error {
	for _, flag := range ctx.Flags() {
		if !flag.Tag.Has(guardTag) {
			continue
		}
		step := slices.IndexFunc(ctx.Path, func(step *kong.Path) bool { return step.Flag == flag })
		onCommandLine := step >= 0 && !ctx.Path[step].Resolved
		if value, isSet := os.LookupEnv(envName(flag)); isSet && !onCommandLine {
			if err := checkFilled(value); err != nil {
				return fmt.Errorf("%s: %w", envName(flag), err)
			}
		}
		if step >= 0 {
			if err := checkFilled(ctx.FlagValue(flag)); err != nil {
				return fmt.Errorf("--%s: %w", flag.Name, err)
			}
		}
	}
	return nil
}

// checkFilled takes a string or a list of them.
func checkFilled(value any) error {
	texts, _ := value.([]string)
	if text, single := value.(string); single {
		texts = []string{text}
	}
	if len(texts) == 0 {
		return errEmptyGuard
	}
	for _, text := range texts {
		// Docker passes on the quotes of an environment file.
		switch text = strings.TrimSpace(strings.Trim(strings.TrimSpace(text), `,"'`)); {
		case text == "":
			return errEmptyGuard
		case placeholder.MatchString(text):
			return fmt.Errorf("the value is %s, which was not filled in", text)
		}
	}
	return nil
}

// checkNearMisses refuses a variable that was meant to set one of the command's guards,
// and does not. Commands share an environment, so each minds only its own.
func checkNearMisses(ctx *kong.Context) error {
	var known, guards []string
	_ = kong.Visit(ctx.Model, func(node kong.Visitable, next kong.Next) error { // nothing here fails
		if flag, ok := node.(*kong.Flag); ok {
			if known = append(known, envName(flag)); flag.Tag.Has(guardTag) {
				guards = append(guards, envName(flag))
			}
		}
		return next(nil)
	})
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if len(guards) == 0 || slices.Contains(known, name) {
			continue
		}
		tidied := strings.ReplaceAll(strings.ToUpper(strings.TrimSpace(name)), "-", "_")
		meant := meantGuard(tidied, guards)
		if slices.ContainsFunc(ctx.Flags(), func(flag *kong.Flag) bool { return envName(flag) == meant }) {
			return fmt.Errorf("the variable %s is not a setting, and would protect nothing; the nearest that is one is %s", name, meant)
		}
	}
	return nil
}

// meantGuard returns the variable of the guard that name is a near miss of, or "".
func meantGuard(name string, guards []string) string {
	if meant := nearest(name, guards); levenshtein.ComputeDistance(name, meant) <= maxTypos {
		return meant
	}
	if !keyVariable.MatchString(name) {
		return ""
	}
	// A word in common says more than the number of letters.
	for _, word := range []string{"_ADMIN_", "_ENGINE_", "_CLUSTER_", "_API_", "_SECRET"} {
		alike := slices.DeleteFunc(slices.Clone(guards), func(guard string) bool { return !strings.Contains(guard, word) })
		if strings.Contains(name, word) && len(alike) > 0 {
			return nearest(strings.NewReplacer("ROUTER_", "", "WORKER_", "").Replace(name), alike)
		}
	}
	return nearest(EnvPrefix+"API_KEY", guards)
}

// hideStrayArgument keeps a second key, given after a space, out of the error.
func hideStrayArgument(err error, args []string) error {
	hasSecret := slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return strings.HasPrefix(name, "--") && (strings.HasSuffix(name, "-key") || strings.HasSuffix(name, "-secret"))
	})
	if err == nil || !hasSecret || !strings.HasPrefix(err.Error(), "unexpected argument") {
		return err
	}
	return errors.New("there is an argument that belongs to no flag, not shown since it may be a secret; to give several values, repeat the flag")
}
