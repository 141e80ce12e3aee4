package shell

import (
	"reflect"
	"slices"
	"strings"
)

// rewriter is a command that takes arguments which its flags do not describe.
type rewriter interface {
	// Rewrite is given the whole command line. Its notices are logged as warnings.
	Rewrite(args []string) (rewritten, notices []string, err error)
}

// rewrite takes the usual ways to ask for help and the version, and passes anything
// else through the command that it selects, if that is a rewriter.
func rewrite(grammar Grammar, args []string) (rewritten, notices []string, err error) {
	switch {
	case len(args) == 0:
		return []string{"--help"}, nil, nil
	case args[0] == "help":
		return slices.Concat(args[1:], []string{"--help"}), nil, nil
	case args[0] == "--version" && findCommand(grammar, "version") != nil:
		return []string{"version"}, nil, nil
	}
	if command, ok := findCommand(grammar, commandName(args)).(rewriter); ok {
		return command.Rewrite(args)
	}
	return args, nil, nil
}

// findCommand returns a pointer to the command of that name, or nil.
func findCommand(grammar Grammar, name string) any {
	field := reflect.ValueOf(grammar).Elem().FieldByNameFunc(func(field string) bool { return strings.ToLower(field) == name })
	if !field.IsValid() || !field.CanInterface() {
		return nil
	}
	return field.Addr().Interface()
}

// commandName skips the global flags, each of which has a value.
func commandName(args []string) string {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case !strings.HasPrefix(arg, "-"):
			return arg
		case !strings.Contains(arg, "="):
			i++
		}
	}
	return ""
}
