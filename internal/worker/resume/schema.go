package resume

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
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
	// The step budget ends the validator by a panic, and a client's schema must not end the worker by another.
	defer func() {
		if recover() != nil {
			fits = true
		}
	}()
	steps := &stepBudget{left: 50_000 + 50*len(text)}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // a client's $ref opens no file and no connection
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{URL: "urn:flotilla:steps", Compile: func(*jsonschema.CompilerContext, map[string]any) (jsonschema.SchemaExt, error) {
		return steps, nil
	}})
	const name = "urn:flotilla:schema"
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(string(schema)))
	if err != nil || hasVastNumber(value) || hasVastNumber(document) || compiler.AddResource(name, document) != nil {
		return true
	}
	compiled, err := compiler.Compile(name)
	return err != nil || compiled.Validate(value) == nil
}

// vastNumber matches those that the validator, which computes exactly, would expand to thousands of digits.
var vastNumber = regexp.MustCompile(`[eE][+-]?0*[1-9]\d{3}|\d{1000}`)

func hasVastNumber(value any) bool {
	switch value := value.(type) {
	case json.Number:
		return vastNumber.MatchString(string(value))
	case []any:
		return slices.ContainsFunc(value, hasVastNumber)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), hasVastNumber)
	}
	return false
}

// stepBudget is told of each subschema that is applied. A short schema can name exponentially
// many, and a panic is the only way to stop the validator.
type stepBudget struct{ left int }

func (b *stepBudget) Validate(*jsonschema.ValidatorContext, any) {
	if b.left--; b.left < 0 {
		panic("the schema takes too many steps")
	}
}
