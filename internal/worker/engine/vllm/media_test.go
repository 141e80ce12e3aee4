package vllm

import (
	"strings"
	"testing"

	"flotilla/internal/worker/engine/enginetest"
)

func TestAMediaIDBelongsToItsSalt(t *testing.T) {
	const part = `{"type":"image_url","image_url":{"url":"data:,"},"uuid":ID}`
	for _, form := range []string{
		`"messages":[{"role":"user","content":[{"type":"text","text":"1"},` + part + `]}]`,
		`"messages":[[{"role":"user","content":[` + part + `]}]]`,
		`"messages":[{"role":"user","content":[{"type":"tool_result","content":[` + part + `]}]}]`,
		`"input":[{"type":"function_call_output","output":[` + part + `]}]`,
		`"query":"1","documents":{"content":[` + part + `]}`,
		`"content_parts":[{"type":"image_url","\u0075uid":ID}]`,
		`"features":{"mm_hashes":{"image":[ID],"audio":[ID]},"kwargs_data":null}`,
	} {
		for _, salt := range []string{"bob", "carol"} {
			request := object(t, strings.ReplaceAll(form, "ID", `"1"`))
			want := "{" + strings.ReplaceAll(form, "ID", string(saltID(`"1"`, salt))) + "}"
			for range 2 { // an id that has come back in a reply still names the same media
				SaltMediaIDs(request, salt)
				enginetest.WantEqual(t, form, string(request.Bytes()), want)
			}
		}
	}
	bobs := saltID(`"1"`, "bob")
	enginetest.WantEqual(t, "carol reaches bob's", saltID(`"1"`, "carol") == bobs || saltID(bobs, "carol") == bobs, false)
	enginetest.WantEqual(t, "two ids are one", saltID(`"2"`, "bob") == bobs, false)
}

func TestOtherIDsAreLeftAlone(t *testing.T) {
	request := object(t, `"uuid":"1","tools":[{"parameters":{"default":{"content":[{"uuid":"1"}]}}}],`+
		`"messages":[{"uuid":"1","content":[{"type":"tool_use","input":{"uuid":"1"}},{"type":"image_url","uuid":null}]}]`)
	SaltMediaIDs(request, "bob")
	enginetest.WantEqual(t, "edited", request.Edited(), false)

	text := object(t, question)
	enginetest.WantEqual(t, "allocations without media", testing.AllocsPerRun(10, func() { SaltMediaIDs(text, "bob") }), 0)
}
