package shell

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"flotilla/internal/placeholder"
)

// guardTag marks a flag without which a door is open. An empty value is an error
// there, since it comes of a variable or a template that was not filled in.
// On a command it says the same of --config, since the file may hold such flags.
const guardTag = "guard"

var errEmptyGuard = errors.New("the value is empty; give one, or leave the setting out to go without")

func configGuards(ctx *kong.Context) bool {
	return ctx.Selected() != nil && ctx.Selected().Tag.Has(guardTag)
}

// checkGuards refuses an empty value from the source that counts for each flag.
func checkGuards(ctx *kong.Context) error {
	for _, flag := range ctx.Flags() {
		isGuard := flag.Tag.Has(guardTag) || flag.Name == "config" && configGuards(ctx)
		if !isGuard {
			continue
		}
		step := slices.IndexFunc(ctx.Path, func(step *kong.Path) bool { return step.Flag == flag })
		onCommandLine := step >= 0 && !ctx.Path[step].Resolved
		if value, isSet := os.LookupEnv(envName(flag)); isSet && !onCommandLine {
			// As it is written, and as kong has split it.
			if err := cmp.Or(checkFilled(value), checkFilled(ctx.FlagValue(flag))); err != nil {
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
		if text = strings.TrimSpace(strings.Trim(strings.TrimSpace(text), `,"'`)); text == "" {
			return errEmptyGuard
		}
		if err := placeholder.Check("the value", text); err != nil {
			return err
		}
	}
	return nil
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
