package resume

import (
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"flotilla/internal/protocol/jsonedit"
)

// fitsSchema asks only for JSON where the schema cannot be compiled here, or would take too long to apply.
func fitsSchema(text string, schema jsonedit.Value) (fits bool) {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return false
	}
	steps := &stepBudget{left: 50_000 + 50*len(text)}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // a client's $ref opens no file and no connection
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{URL: "urn:flotilla:steps", Compile: func(*jsonschema.CompilerContext, map[string]any) (jsonschema.SchemaExt, error) {
		return steps, nil
	}})
	const name = "urn:flotilla:schema"
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(string(schema)))
	if err != nil || compiler.AddResource(name, document) != nil {
		return true
	}
	compiled, err := compiler.Compile(name)
	defer func() {
		if steps.left < 0 {
			_, fits = recover(), true
		}
	}()
	return err != nil || compiled.Validate(value) == nil
}

// stepBudget is told of each subschema that is applied. A short schema can name exponentially
// many, and a panic is the only way to stop the validator.
type stepBudget struct{ left int }

func (b *stepBudget) Validate(*jsonschema.ValidatorContext, any) {
	if b.left--; b.left < 0 {
		panic("the schema takes too many steps")
	}
}
