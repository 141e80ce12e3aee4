package prefix

import "flotilla/internal/protocol/jsonedit"

// definition holds what every engine shows a model of a tool.
type definition struct {
	kind                               string
	name, description, schema, members jsonedit.Value
	deferred                           bool
}

func (d *definition) read(value jsonedit.Value) (function jsonedit.Value) {
	for key, member := range value.Members() {
		if !member.IsSet() {
			continue
		}
		switch key {
		case "type":
			d.kind = member.Text()
		case "name":
			d.name = member
		case "description":
			d.description = member
		case "parameters", "format":
			d.schema = member
		case "input_schema":
			d.schema = withType(member)
		case "tools":
			d.members = member
		case "defer_loading":
			d.deferred = member.Bool()
		case "function", "custom":
			function = member
		}
	}
	return function
}

// tools writes a list of tools, or the members of a namespace. It leaves out those that the API's maker would
// run, such as a web search, which engines skip or refuse. A deferred tool counts only once a search has loaded it.
func (r *reader) tools(list, namespace jsonedit.Value, loaded bool) {
	for value := range list.Elements() {
		var d definition
		if function := d.read(value); function != "" {
			d.read(function)
		}
		switch {
		case d.deferred && !loaded:
		case d.kind == "namespace" && namespace == "" && d.name != "":
			r.tools(d.members, d.name, loaded)
		case d.kind == "", d.kind == "function", d.kind == "custom":
			hash, size := hashText(chatName(namespace, d.name))
			for _, part := range [...]jsonedit.Value{d.description, d.schema} {
				if !part.IsEmpty() {
					partHash, partSize := digest(part)
					hash, size = mix(hash, partHash), size+partSize
				}
			}
			r.chain.writeDigest(hash, size)
		}
	}
}

// withType gives the schema of a Messages tool the type that engines give it. Nearly every one starts with its own.
func withType(schema jsonedit.Value) jsonedit.Value {
	for key := range schema.Members() {
		if key == "type" {
			return schema
		}
	}
	return schema.With("type", `"object"`)
}

// chatName is the name under which a model knows a tool. Its namespace may be missing.
func chatName(namespace, name jsonedit.Value) string {
	if namespace.IsEmpty() {
		return name.Text()
	}
	return namespace.Text() + "__" + name.Text()
}
