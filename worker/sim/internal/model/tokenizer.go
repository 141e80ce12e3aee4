// Package model is the simulator's language model: a tokenizer, a chat
// template and a rule for the next token. All three are fixed functions, so
// every process agrees on them.
package model

import (
	"slices"
	"strings"
)

// Token is a token id. Ids below 256 stand for that byte. Above the special
// tokens, an id spells out a word of up to six ASCII letters, with or without
// a capital and a leading space, so ordinary English costs about one token a
// word without any vocabulary file.
type Token int32

const (
	turnStart Token = 256 + iota
	// EOS ends a chat turn and an answer.
	EOS
	firstWord
)

const (
	turnStartText = "<|im_start|>"
	eosText       = "<|im_end|>"

	maxLetters = 6
	spellings  = 26 * (1 + 26*(1+26*(1+26*(1+26*(1+26)))))

	// The low bits of a word's offset from firstWord.
	spaced    = 1
	capital   = 2
	styleBits = 2
)

// The tags around reasoning and tool calls. Each is one token, with an id above the words.
const (
	ThinkStart, ThinkEnd = "<think>", "</think>"
	CallStart, CallEnd   = "<tool_call>", "</tool_call>"

	firstTag = firstWord + spellings<<styleBits
	thinkEnd = firstTag + 1
)

var tags = [...]string{ThinkStart, ThinkEnd, CallStart, CallEnd}

// VocabSize is one more than the highest id.
const VocabSize = int(firstTag) + len(tags)

// Encode returns the tokens of text. Decode reverses it for any valid UTF-8.
func Encode(text string) []Token {
	tokens := make([]Token, 0, len(text)/4+1)
	for text != "" {
		token, size := cut(text)
		tokens = append(tokens, token)
		text = text[size:]
	}
	return tokens
}

// cut returns the first token of a non-empty text and its length in bytes.
func cut(text string) (Token, int) {
	var size, style, spelling int
	switch {
	case text[0] == ' ':
		size, style = 1, spaced
	case strings.HasPrefix(text, turnStartText):
		return turnStart, len(turnStartText)
	case strings.HasPrefix(text, eosText):
		return EOS, len(eosText)
	case text[0] == '<':
		for i, tag := range tags {
			if strings.HasPrefix(text, tag) {
				return firstTag + Token(i), len(tag)
			}
		}
	}
	for letters := 0; letters < maxLetters && size < len(text); letters++ {
		c := text[size]
		if letters == 0 && 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
			style |= capital
		}
		if c < 'a' || c > 'z' {
			break
		}
		spelling = spelling*26 + int(c-'a') + 1
		size++
	}
	if size <= 1 {
		return Token(text[0]), 1
	}
	return firstWord + Token((spelling-1)<<styleBits|style), size
}

// Valid reports whether t is in the vocabulary.
func (t Token) Valid() bool { return t >= 0 && int(t) < VocabSize }

// AppendTo appends the bytes of a valid token, which may be part of a character.
func (t Token) AppendTo(text []byte) []byte {
	switch {
	case t < turnStart:
		return append(text, byte(t))
	case t == turnStart:
		return append(text, turnStartText...)
	case t == EOS:
		return append(text, eosText...)
	case t >= firstTag:
		return append(text, tags[t-firstTag]...)
	}
	word := int(t - firstWord)
	if word&spaced != 0 {
		text = append(text, ' ')
	}
	start := len(text)
	for spelling := word>>styleBits + 1; spelling > 0; spelling = (spelling - 1) / 26 {
		text = append(text, byte('a'+(spelling-1)%26))
	}
	slices.Reverse(text[start:])
	if word&capital != 0 {
		text[start] -= 'a' - 'A'
	}
	return text
}

// Decode returns the text of valid tokens, with U+FFFD for a split character.
func Decode(tokens []Token) string {
	var text []byte
	for _, t := range tokens {
		text = t.AppendTo(text)
	}
	return strings.ToValidUTF8(string(text), "\uFFFD")
}
