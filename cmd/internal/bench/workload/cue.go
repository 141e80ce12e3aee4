package workload

import "bytes"

const (
	cueStart   = " zq"
	cueLetters = 4
	longestCue = 26*26*26*26 - 1
)

// Cue is a word for the end of a prompt, which makes the simulator end its answer by
// itself after this many tokens. No router reads it, so none knows the length ahead.
func Cue(tokens int) string {
	var letters [cueLetters]byte
	for i, rest := cueLetters-1, min(tokens, longestCue); i >= 0; i, rest = i-1, rest/26 {
		letters[i] = byte('a' + rest%26)
	}
	return cueStart + string(letters[:])
}

// CuedLength reads the last cue in a request's body, for an engine that cannot obey it
// and must be given max_tokens behind the router.
func CuedLength(body []byte) (tokens int, found bool) {
	at := bytes.LastIndex(body, []byte(cueStart))
	if at < 0 || len(body) < at+len(cueStart)+cueLetters {
		return 0, false
	}
	for _, letter := range body[at+len(cueStart):][:cueLetters] {
		if letter < 'a' || letter > 'z' {
			return 0, false
		}
		tokens = 26*tokens + int(letter-'a')
	}
	return tokens, tokens > 0
}
