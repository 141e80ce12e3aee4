package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestACuedAnswerHasItsLengthAndContinuesFromAnyCut(t *testing.T) {
	toEnd := func(prompt []Token) (answer []Token) {
		for c := NewContext(prompt, Sampling{}); len(answer) < 1000 && !slices.Contains(answer, EOS); {
			answer = append(answer, c.Next(true))
		}
		return answer
	}
	for length := 1; length < 80; length++ {
		question := fmt.Sprintf("Go on zqaa%c%c", 'a'+length/26, 'a'+length%26)
		chat := Render([]Message{{"user", "Hello zqaazz"}, {"assistant", "Yes."}, {"user", question}}, NewAnswer)
		for _, text := range []string{question, chat} {
			prompt := Encode(text)
			answer := toEnd(prompt)
			if len(answer) != length || strings.Contains(Decode(answer), "\uFFFD") {
				t.Fatalf("%q got %d tokens, want %d and whole characters: %q", text, len(answer), length, Decode(answer))
			}
			for cut := range answer {
				if rest := toEnd(slices.Concat(prompt, answer[:cut])); !slices.Equal(rest, answer[cut:]) {
					t.Fatalf("%q cut at %d goes on %q, want %q", text, cut, Decode(rest), Decode(answer[cut:]))
				}
			}
		}
	}
}
