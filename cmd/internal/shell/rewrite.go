package shell

import (
	"reflect"
	"strings"
)

// rewriter is a command that takes arguments which its flags do not describe.
type rewriter interface {
	// Rewrite is given the whole command line. Its notices are logged as warnings.
	Rewrite(args []string) (rewritten, notices []string, err error)
}

// rewrite passes the arguments through the command that they select, if it is a rewriter.
func rewrite(grammar Grammar, args []string) (rewritten, notices []string, err error) {
	name := commandName(args)
	field := reflect.ValueOf(grammar).Elem().FieldByNameFunc(func(field string) bool { return strings.ToLower(field) == name })
	if field.IsValid() && field.CanInterface() {
		if command, ok := reflect.TypeAssert[rewriter](field.Addr()); ok {
			return command.Rewrite(args)
		}
	}
	return args, nil, nil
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
