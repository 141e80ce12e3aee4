package jsonedit

import (
	"errors"
	"fmt"
	"iter"
	"strings"
)

// maxDepth is how deep arrays and objects may nest. It keeps recursive parsers,
// ours and the engines', within their stacks.
const maxDepth = 256

// maxEscapedKey is the longest key whose escapes are resolved, which takes a copy. No
// spelling of a key that anything reads is as long.
const maxEscapedKey = 4 << 10

var (
	errUnfinished = errors.New("it ends in the middle of a value")
	errTooDeep    = fmt.Errorf("it nests deeper than the limit of %d levels", maxDepth)
)

// class is what a byte means outside a string.
type class byte

const (
	plain class = iota
	separator
	structural
)

var classes = [256]class{
	',': separator, ':': separator, ' ': separator, '\n': separator, '\t': separator, '\r': separator,
	'"': structural, '{': structural, '}': structural, '[': structural, ']': structural,
}

func unexpected(text string, at int) error {
	if at >= len(text) {
		return errUnfinished
	}
	return fmt.Errorf("unexpected %q at byte %d", text[at], at)
}

func skipSpace(text string, at int) int {
	for at < len(text) && (text[at] == ' ' || text[at] == '\n' || text[at] == '\t' || text[at] == '\r') {
		at++
	}
	return at
}

// skipString returns the end of the string that opens at text[at]. Prompts are
// most of a body, so it jumps from quote to quote rather than reading each byte.
func skipString(text string, at int) (int, error) {
	for at++; ; at++ {
		quote := strings.IndexByte(text[at:], '"')
		if quote < 0 {
			return 0, errUnfinished
		}
		at += quote
		backslashes := 0
		for text[at-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at + 1, nil
		}
	}
}

// skipValue returns the end of the value that starts at text[at].
func skipValue(text string, at int) (int, error) {
	if at >= len(text) {
		return 0, errUnfinished
	}
	switch text[at] {
	case '"':
		return skipString(text, at)
	case '{', '[':
		return skipNested(text, at)
	}
	end := at
	for end < len(text) && classes[text[end]] == plain {
		end++
	}
	if end == at {
		return 0, unexpected(text, at)
	}
	return end, nil
}

func skipNested(text string, at int) (int, error) {
	for depth := 0; at < len(text); at++ {
		if classes[text[at]] != structural {
			continue
		}
		switch text[at] {
		case '"':
			if end := shortEnd(text, at); end > 0 {
				at = end - 1
				continue
			}
			end, err := skipString(text, at)
			if err != nil {
				return 0, err
			}
			at = end - 1
		case '{', '[':
			if depth++; depth >= maxDepth {
				return 0, errTooDeep
			}
		case '}', ']':
			if depth--; depth == 0 {
				return at + 1, nil
			}
		}
	}
	return 0, errUnfinished
}

// Elements yields the elements of an array, and nothing for any other value.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if !v.IsArray() {
			return
		}
		text := string(v)
		for at := 0; ; {
			start := skipSpace(text, at+1)
			end, err := skipValue(text, start)
			if err != nil || !yield(v[start:end]) {
				return
			}
			if at = skipSpace(text, end); at >= len(text) || text[at] != ',' {
				return
			}
		}
	}
}

// Members yields the keys and values of an object, and nothing for any other value.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		// A malformed object simply ends early: judging it is the engine's job.
		_, _ = scanObject(string(v), func(m member) bool { return yield(m.key, m.value) })
	}
}

// scanObject visits each member until visit returns false, and returns where
// the last one ends.
func scanObject(text string, visit func(member) bool) (int, error) {
	at := skipSpace(text, 0)
	if at >= len(text) || text[at] != '{' {
		return 0, errors.New("it does not start with {")
	}
	if next := skipSpace(text, at+1); next < len(text) && text[next] == '}' {
		return at + 1, nil
	}
	for {
		m, end, err := scanMember(text, at+1)
		if err != nil {
			return 0, err
		}
		at = skipSpace(text, end)
		switch {
		case !visit(m), at < len(text) && text[at] == '}':
			return end, nil
		case at >= len(text) || text[at] != ',':
			return 0, unexpected(text, at)
		}
	}
}

func scanMember(text string, start int) (member, int, error) {
	keyStart := skipSpace(text, start)
	if keyStart >= len(text) || text[keyStart] != '"' {
		return member{}, 0, unexpected(text, keyStart)
	}
	key, keyEnd, err := scanKey(text, keyStart)
	if err != nil {
		return member{}, 0, err
	}
	colon := skipSpace(text, keyEnd)
	if colon >= len(text) || text[colon] != ':' {
		return member{}, 0, unexpected(text, colon)
	}
	valueStart := skipSpace(text, colon+1)
	end, err := skipValue(text, valueStart)
	if err != nil {
		return member{}, 0, err
	}
	return member{key: key, head: text[start:valueStart], value: Value(text[valueStart:end])}, end, nil
}

// scanKey returns the content and the end of the string that opens at text[at].
func scanKey(text string, at int) (key string, end int, err error) {
	if end = shortEnd(text, at); end > 0 {
		return text[at+1 : end-1], end, nil
	}
	if end, err = skipString(text, at); err != nil {
		return "", 0, err
	} else if end-at-2 > maxEscapedKey {
		return text[at+1 : end-1], end, nil
	}
	return Value(text[at:end]).Text(), end, nil
}

// shortEnd returns the end of the string that opens at text[at] if it is short and has no escape, and otherwise 0.
// Most strings of a stream's chunk are such, and for them a plain loop beats a search.
func shortEnd(text string, at int) int {
	for i := at + 1; i < min(len(text), at+18) && text[i] != '\\'; i++ {
		if text[i] == '"' {
			return i + 1
		}
	}
	return 0
}
