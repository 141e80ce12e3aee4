package shell

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
)

// maxTypos is how many wrong characters still make a variable a near miss.
const maxTypos = 2

var (
	// serviceVariable is what Kubernetes makes of a Service's name, whatever that is.
	serviceVariable = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_(TCP|UDP|SCTP)\w*)?)$`)
	// guardWord makes a variable with our prefix a guess at a guard.
	guardWord = regexp.MustCompile(`(KEY|SECRET|CERT|CERTIFICATE)S?(FILE|PATH|LIST|\d+)?(_|$)`)
	// ourToken leaves out the tokens and passwords of other programs, such as FLOTILLA_HF_TOKEN.
	ourToken = regexp.MustCompile(`(^` + EnvPrefix + `|(ROUTER|WORKER|API|ADMIN|CLUSTER|ENGINE|AUTH|ACCESS|BEARER)_?)(TOKEN|PASSWORD)S?(_|\d*$)`)
	// configWord starts a guess at --config, once the prefix and the command's name are off.
	configWord = regexp.MustCompile(`^(CONF|CFG)(IG|IGURATION)?(FILE|PATH)?(_|$)`)

	// guessed has the guard that each word points to, the most telling first.
	guessed = []struct {
		word *regexp.Regexp
		flag string
	}{
		{regexp.MustCompile(`ADMIN|CONTROL`), "ADMIN_KEY"},
		{regexp.MustCompile(`ENGINE`), "ENGINE_API_KEY"},
		{regexp.MustCompile(`CERT`), "SSL_CERTFILE"},
		{regexp.MustCompile(`SSL|TLS`), "SSL_KEYFILE"},
		{regexp.MustCompile(`API.*(FILE|PATH)`), "API_KEY_FILE"},
		{regexp.MustCompile(`API`), "API_KEY"},
		{regexp.MustCompile(`(CLUSTER|SECRET).*(FILE|PATH)`), "CLUSTER_SECRET_FILE"},
		{regexp.MustCompile(`CLUSTER|SECRET`), "CLUSTER_SECRET"},
		{regexp.MustCompile(`FILE|PATH`), "API_KEY_FILE"},
	}
)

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
	// With a config file given, such a variable is likely where its path came from.
	lacksConfig := configGuards(ctx) && configPath(ctx) == ""
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if len(guards) == 0 || slices.Contains(known, name) || serviceVariable.MatchString(name) {
			continue
		}
		tidied := strings.ReplaceAll(strings.ToUpper(strings.TrimSpace(name)), "-", "_")
		meant := meantGuard(tidied, guards)
		if lacksConfig && meansConfig(tidied, ctx.Selected().Name) {
			meant = EnvPrefix + "CONFIG"
		}
		if slices.ContainsFunc(ctx.Flags(), func(flag *kong.Flag) bool { return envName(flag) == meant }) {
			return fmt.Errorf("the variable %s is not a setting, and would protect nothing; rename or unset it; the nearest that is one is %s", name, meant)
		}
	}
	return nil
}

// meantGuard returns the variable of the guard that name is a near miss of, or "".
func meantGuard(name string, guards []string) string {
	if meant := nearest(name, guards); levenshtein.ComputeDistance(name, meant) <= maxTypos {
		return meant
	}
	isGuess := strings.HasPrefix(name, EnvPrefix) && (guardWord.MatchString(name) || ourToken.MatchString(name))
	if !isGuess {
		return ""
	}
	for _, guess := range guessed {
		if guess.word.MatchString(name) {
			return EnvPrefix + guess.flag
		}
	}
	return EnvPrefix + "API_KEY"
}

func meansConfig(name, command string) bool {
	rest, ours := strings.CutPrefix(name, EnvPrefix)
	return ours && configWord.MatchString(strings.TrimPrefix(rest, strings.ToUpper(command)+"_")) ||
		levenshtein.ComputeDistance(name, EnvPrefix+"CONFIG") <= maxTypos
}
