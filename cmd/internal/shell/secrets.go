package shell

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// guardTag marks a flag without which a door is open. An empty value is an error
// there, since it comes of a variable or a template that was not filled in.
const guardTag = "guard"

var errEmptyGuard = errors.New("the value is empty; give one, or leave the setting out to go without")

// checkGuards looks at the flags of the command line and the file.
func checkGuards(ctx *kong.Context) error {
	for _, step := range ctx.Path {
		if flag := step.Flag; flag != nil && flag.Tag.Has(guardTag) && reflect.ValueOf(ctx.FlagValue(flag)).Len() == 0 {
			return fmt.Errorf("--%s: %w", flag.Name, errEmptyGuard)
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
