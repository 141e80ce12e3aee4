package engine

import (
	"slices"
	"testing"

	"flotilla/worker/sim/internal/model"
)

func TestTextLagsTokensAsInVLLM(t *testing.T) {
	for _, test := range []struct {
		name, text string
		stops      []string
		keepStop   bool
		want       []string // after each token
		matched    string
	}{
		{name: "half a character waits", text: "go世!", want: []string{"go", "", "", "世", "!"}},
		{name: "the longest stop less one waits", text: "one two three", stops: []string{"X", "NEVER"}, want: []string{"", "one", " two three"}},
		{name: "characters are counted, not bytes", text: "éé one.", stops: []string{"世界"}, want: []string{"", "", "", "é", "é on", "e."}},
		{name: "a stop spans tokens", text: "one two three", stops: []string{"e tw"}, want: []string{"", "on"}, matched: "e tw"},
		{name: "a kept stop holds nothing back", text: "one two three", stops: []string{"e tw"}, keepStop: true, want: []string{"one", " tw"}, matched: "e tw"},
		{name: "a stop of several bytes", text: "go世界", stops: []string{"世"}, want: []string{"go", "", "", ""}, matched: "世"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := newDetokenizer(test.stops, test.keepStop, nil)
			tokens := model.Encode(test.text)
			var got []string
			var matched string
			for i := 0; i < len(tokens) && matched == ""; i++ {
				matched = d.add(tokens[i], true)
				got = append(got, d.take(matched != "" || i == len(tokens)-1))
			}
			if !slices.Equal(got, test.want) || matched != test.matched {
				t.Errorf("got %q ending on %q, want %q ending on %q", got, matched, test.want, test.matched)
			}
		})
	}
}
