package main

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

// What an importable package exports has to keep working in every later release. A
// name is needed if it is one of these:
//
//   - used by another package, outside its tests
//   - a type in the signature of a needed name
//   - a wire or JSON field of a needed type
//   - a method by which a needed type implements an interface
func TestNothingIsExportedWithoutNeed(t *testing.T) {
	module, err := packages.Load(&packages.Config{Context: t.Context(), Mode: packages.LoadSyntax}, "flotilla/...")
	if err != nil || len(module) == 0 || packages.PrintErrors(module) > 0 {
		t.Fatalf("cannot load the module: %v", err)
	}
	needs := needs{names: map[types.Object]bool{}, interfaces: interfacesKnownTo(module)}
	for _, pkg := range module {
		needs.addUsesIn(pkg)
	}
	for _, pkg := range module {
		if !isImportable(pkg.Types) {
			continue
		}
		for name, object := range needs.exportsOf(pkg.Types) {
			if !needs.names[object] {
				t.Errorf("%s.%s is exported, but no other package needs it", pkg.PkgPath, name)
			}
		}
	}
}

func isImportable(pkg *types.Package) bool {
	return pkg != nil && topFolder(pkg.Path()) != "" && pkg.Name() != "main" && !slices.Contains(strings.Split(pkg.Path(), "/"), "internal")
}

// interfacesKnownTo returns those that the packages write, and those of their imports.
func interfacesKnownTo(module []*packages.Package) map[*types.Interface]bool {
	interfaces := map[*types.Interface]bool{}
	add := func(t types.Type) {
		if found, ok := t.Underlying().(*types.Interface); ok {
			interfaces[found] = true
		}
	}
	for _, pkg := range module {
		for _, expression := range pkg.TypesInfo.Types {
			add(expression.Type)
		}
		for _, imported := range pkg.Types.Imports() {
			for _, name := range imported.Scope().Names() {
				add(imported.Scope().Lookup(name).Type())
			}
		}
	}
	return interfaces
}

// needs is the names of importable packages that are needed.
type needs struct {
	names      map[types.Object]bool
	interfaces map[*types.Interface]bool
}

func (n needs) addUsesIn(pkg *packages.Package) {
	use := func(object types.Object) {
		if object.Pkg() != pkg.Types {
			n.add(object)
		}
	}
	for _, object := range pkg.TypesInfo.Uses {
		use(object)
	}
	// A promoted name uses the embedded fields on its way.
	for _, selection := range pkg.TypesInfo.Selections {
		holder, path := selection.Recv(), selection.Index()
		for _, index := range path[:len(path)-1] {
			if pointer, ok := holder.Underlying().(*types.Pointer); ok {
				holder = pointer.Elem()
			}
			field := holder.Underlying().(*types.Struct).Field(index)
			use(field)
			holder = field.Type()
		}
	}
}

func (n needs) add(object types.Object) {
	switch instance := object.(type) {
	case *types.Func:
		object = instance.Origin()
	case *types.Var:
		object = instance.Origin()
	}
	if n.names[object] || !isImportable(object.Pkg()) {
		return
	}
	n.names[object] = true
	n.addType(object.Type())
	if _, isType := object.(*types.TypeName); isType {
		n.addType(object.Type().Underlying())
		n.addInterfaceMethods(object.Type())
	}
}

func (n needs) addType(t types.Type) {
	switch t := t.(type) {
	case *types.Named:
		n.add(t.Obj())
		for argument := range t.TypeArgs().Types() {
			n.addType(argument)
		}
	case *types.Alias:
		n.add(t.Obj())
		n.addType(t.Rhs())
	case *types.Map:
		n.addType(t.Key())
		n.addType(t.Elem())
	case interface{ Elem() types.Type }:
		n.addType(t.Elem())
	case *types.Signature:
		for _, variable := range slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables()) {
			n.addType(variable.Type())
		}
	case *types.Struct:
		for i := range t.NumFields() {
			if tag := reflect.StructTag(t.Tag(i)); tag.Get("msg")+tag.Get("json") != "" {
				n.add(t.Field(i))
			}
		}
	}
}

func (n needs) addInterfaceMethods(t types.Type) {
	if !types.IsInterface(t) {
		t = types.NewPointer(t)
	}
	for known := range n.interfaces {
		if !types.Implements(t, known) {
			continue
		}
		for wanted := range known.Methods() {
			if method, _, _ := types.LookupFieldOrMethod(t, false, wanted.Pkg(), wanted.Name()); method != nil && method.Exported() {
				n.add(method)
			}
		}
	}
}

// exportsOf returns a package's exported names, with the fields and methods of the
// types that other packages can get at.
func (n needs) exportsOf(pkg *types.Package) map[string]types.Object {
	exports := map[string]types.Object{}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if object.Exported() {
			exports[name] = object
		}
		if _, isType := object.(*types.TypeName); !isType || !n.names[object] {
			continue
		}
		for _, member := range membersOf(object.Type()) {
			if member.Exported() {
				exports[name+"."+member.Name()] = member
			}
		}
	}
	return exports
}

// membersOf includes what an embedded type without an exported name passes on.
func membersOf(t types.Type) (members []types.Object) {
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem()
	}
	if named, ok := types.Unalias(t).(*types.Named); ok {
		for method := range named.Methods() {
			members = append(members, method)
		}
	}
	if fields, ok := t.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			if members = append(members, field); field.Embedded() && !field.Exported() {
				members = append(members, membersOf(field.Type())...)
			}
		}
	}
	return members
}
