package model

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestDecodeReversesEncode(t *testing.T) {
	pieces := []string{" ", "  ", "a", "Z", "zzzzzz", "The", "HTTP", "flotilla", "世", "é", "🚀", "\n", "\x00", "7", "<|im_", "<|im_end|>", "<|im_start|>"}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		var text string
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		tokens := Encode(text)
		if got := Decode(tokens); got != text || slices.ContainsFunc(tokens, func(t Token) bool { return !t.Valid() }) {
			t.Fatalf("%q became %v and then %q", text, tokens, got)
		}
	}
}

// Ids are pinned because simulators of different builds must agree on them.
func TestTokenIDs(t *testing.T) {
	for text, want := range map[string][]Token{
		"a a":           {'a', 259},
		"Hi there.":     {1124, 37136179, '.'},
		"世":             {0xe4, 0xb8, 0x96},
		" Zzzzzz":       {firstTag - 1},
		"<|im_end|>\n1": {EOS, '\n', '1'},
	} {
		if got := Encode(text); !slices.Equal(got, want) {
			t.Errorf("Encode(%q) = %v, want %v", text, got, want)
		}
	}
	if got := len(Encode(strings.Repeat("word ", 100))); got != 101 {
		t.Errorf("100 words are %d tokens, want 101", got)
	}
}

func TestSplitCharacterDecodesAsReplacement(t *testing.T) {
	if got := Decode(Encode("ok世")[:3]); got != "ok\uFFFD" {
		t.Errorf("got %q", got)
	}
}

func generate(prompt []Token, seed uint64) []Token {
	context := NewContext(prompt, Sampling{Seed: seed})
	var tokens []Token
	for t := context.Next(true); t != EOS; t = context.Next(true) {
		tokens = append(tokens, t)
	}
	return tokens
}

func TestAnswersContinueFromAnyCut(t *testing.T) {
	multiByte := 0
	for i := range 300 {
		text := strings.Repeat("word ", i%60) + "go"[:i%3] + "!"[:i%2]
		if i%5 == 0 {
			text = Render([]Message{{"user", text}}, NewAnswer)
		}
		prompt, seed := Encode(text), Seed(int64(i))*uint64(i%2)
		answer := generate(prompt, seed)
		if len(answer) < minAnswer-2 || len(answer) > minAnswer+maxSentence+8 {
			t.Fatalf("%d tokens: %s", len(answer), Decode(answer))
		}
		whole := Decode(answer)
		if strings.ContainsRune(whole, utf8.RuneError) {
			t.Fatalf("broken character in %q", whole)
		}
		if utf8.RuneCountInString(whole) < len(whole) {
			multiByte++
		}
		for cut := range len(answer) + 1 {
			ids := slices.Concat(prompt, answer[:cut])
			if rest := generate(ids, seed); !slices.Equal(rest, answer[cut:]) {
				t.Fatalf("%q cut at %d goes on with %q", whole, cut, Decode(rest))
			}
			sent := Decode(answer[:cut])
			if strings.HasPrefix(whole, sent) && !slices.Equal(Encode(text+sent), ids) {
				t.Fatalf("%q has other tokens as text", text+sent)
			}
		}
	}
	if multiByte < 100 {
		t.Errorf("only %d of 300 answers have a multi-byte character", multiByte)
	}
}

func TestAnswerDependsOnTheWholePromptAndTheSeed(t *testing.T) {
	tail := strings.Repeat(" word", 100)
	answer := generate(Encode("one"+tail), 0)
	if slices.Equal(answer, generate(Encode("two"+tail), 0)) {
		t.Error("the first token makes no difference")
	}
	if slices.Equal(answer, generate(Encode("one"+tail), Seed(0))) {
		t.Error("a seed makes no difference")
	}
}
