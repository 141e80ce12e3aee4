package vllm

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"flotilla/internal/protocol/jsonedit"
)

// mediaFields are those of a request, on any route, that can lead to media.
var mediaFields = []string{
	"messages", "input", "inputs", "content", "content_parts", "system", "state", "questions",
	"query", "queries", "documents", "items", "text_1", "text_2", "data_1", "data_2",
}

// maxPartDepth is deeper than any route nests its parts. Each level reads the value again.
const maxPartDepth = 8

// partLists are the fields that hold the parts of a message, of a tool's result or of a raw prompt.
var partLists = []string{"content", "output", "content_parts"}

// SaltMediaIDs is a Traits.SaltMediaIDs. vLLM takes a part's `uuid`, or a hash among the `features`
// of a raw prompt, for the key of its media caches, which no cache_salt divides.
func SaltMediaIDs(body *jsonedit.Object, salt string) {
	for _, field := range mediaFields {
		if value := body.Get(field); mayNameMedia(value) {
			body.Set(field, saltParts(value, slices.Contains(partLists, field), salt, maxPartDepth))
		}
	}
	if features := body.Get("features"); features.Get("mm_hashes").IsObject() {
		var members []string
		for modality, ids := range features.Get("mm_hashes").Members() {
			ids = mapElements(ids, func(id jsonedit.Value) jsonedit.Value { return saltID(id, salt) })
			members = append(members, string(jsonedit.String(modality)+":"+ids))
		}
		body.Set("features", features.With("mm_hashes", jsonedit.Value("{"+strings.Join(members, ",")+"}")))
	}
}

// mayNameMedia spares most requests the walk. A key may be written with escapes for its letters.
func mayNameMedia(value jsonedit.Value) bool {
	text := string(value)
	return !value.IsString() && (strings.Contains(text, `"uuid"`) || strings.Contains(text, `\u006`) || strings.Contains(text, `\u007`))
}

// saltParts follows only lists and partLists, so a `uuid` in a tool's schema or arguments stays as it is.
func saltParts(value jsonedit.Value, isPart bool, salt string, depth int) jsonedit.Value {
	switch {
	case depth == 0, !mayNameMedia(value):
		return value
	case value.IsArray():
		return mapElements(value, func(element jsonedit.Value) jsonedit.Value { return saltParts(element, isPart, salt, depth-1) })
	}
	if id := value.Get("uuid"); isPart && id.IsSet() {
		value = value.With("uuid", saltID(id, salt))
	}
	for _, field := range partLists {
		if parts := value.Get(field); parts.IsArray() {
			value = value.With(field, saltParts(parts, true, salt, depth-1))
		}
	}
	return value
}

// saltID leaves an id that has this salt's mark, so one from a reply can be sent again.
func saltID(id jsonedit.Value, salt string) jsonedit.Value {
	sum := sha256.Sum256([]byte("media " + salt))
	mark := fmt.Sprintf("-%x", sum[:16])
	return jsonedit.String(strings.TrimSuffix(cmp.Or(id.Text(), string(id)), mark) + mark)
}

// mapElements returns anything but an array as it is.
func mapElements(array jsonedit.Value, change func(jsonedit.Value) jsonedit.Value) jsonedit.Value {
	if !array.IsArray() {
		return array
	}
	var changed []jsonedit.Value
	for element := range array.Elements() {
		changed = append(changed, change(element))
	}
	return jsonedit.Array(changed...)
}
