package resume

import (
	"slices"
	"testing"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/answer"
)

func TestIDsSurviveTheirDeltaOrMakeItOpaque(t *testing.T) {
	for ids, want := range map[jsonedit.Value][]int{
		"[0,7,151643]": {0, 7, 151643}, "[ 12 ,\n300 ]": {12, 300}, "[]": {}, "null": {},
		"[1,-1]": nil, "[1.5]": nil, "[[1]]": nil, "[null]": nil,
	} {
		state, err := Read(appendTo(answer.Piece{IDs: ids}, appendRecord(nil, tagHead, "{}")))
		if err != nil || !slices.Equal(state.ids, want) || (state.opaque != "") != (want == nil) {
			t.Errorf("%s became %+v: %v", ids, state, err)
		}
	}
}
