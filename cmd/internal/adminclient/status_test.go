package adminclient

import (
	"go/types"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// The router's types are internal to it, so they are compared as source.
func TestEveryFieldThatIsReadIsOneThatTheRouterWrites(t *testing.T) {
	const client, router = "flotilla/cmd/internal/adminclient", "flotilla/internal/router/admin"
	loaded, err := packages.Load(&packages.Config{Context: t.Context(), Mode: packages.LoadSyntax}, client, router)
	if err != nil || len(loaded) != 2 || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("cannot load the packages: %v", err)
	}
	scopes := map[string]*types.Scope{}
	for _, pkg := range loaded {
		scopes[pkg.PkgPath] = pkg.Types.Scope()
	}
	for ours, theirs := range map[string]string{"Status": "statusDocument", "worker": "workerEntry"} {
		read, written := map[string]string{}, map[string]string{}
		addLeaves(read, "", scopes[client].Lookup(ours).Type())
		addLeaves(written, "", scopes[router].Lookup(theirs).Type())
		if len(read) == 0 {
			t.Errorf("%s has no fields", ours)
		}
		for path, kind := range read {
			if written[path] != kind {
				t.Errorf("%s reads %s as %s, and %s has it as %q", ours, path, kind, theirs, written[path])
			}
		}
	}
}

// addLeaves gives the path of each value in a type's JSON its basic type.
func addLeaves(leaves map[string]string, path string, t types.Type) {
	switch t := t.Underlying().(type) {
	case *types.Pointer:
		leaves[path] = "nullable " + t.Elem().Underlying().String()
	case *types.Slice:
		addLeaves(leaves, path+"[]", t.Elem())
	case *types.Struct:
		for i := range t.NumFields() {
			name, _, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ",")
			if field := t.Field(i); field.Embedded() {
				addLeaves(leaves, path, field.Type())
			} else if name != "-" {
				addLeaves(leaves, path+"."+name, field.Type())
			}
		}
	default:
		leaves[path] = t.String()
	}
}
