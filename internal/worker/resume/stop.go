package resume

import (
	"context"
	"strings"
	"unicode/utf8"

	"flotilla/internal/protocol/jsonedit"
)

// stopStrings are a request's `stop`.
type stopStrings struct {
	strings  []string
	longest  int  // in bytes
	included bool // the matched string is part of the output
}

func readStops(body *jsonedit.Object) stopStrings {
	stops := stopStrings{included: body.Get("include_stop_str_in_output").Bool()}
	add := func(value jsonedit.Value) {
		if text := value.Text(); text != "" {
			stops.strings, stops.longest = append(stops.strings, text), max(stops.longest, len(text))
		}
	}
	add(body.Get("stop"))
	for value := range body.Get("stop").Elements() {
		add(value)
	}
	return stops
}

// holdsBack reports whether an engine keeps text from the client because of them.
func (s stopStrings) holdsBack() bool { return s.longest > 1 && !s.included }

// couldHoldBack reports whether text is short enough for an engine to be holding it.
func (s stopStrings) couldHoldBack(text string) bool {
	return text == "" || s.holdsBack() && utf8.RuneCountInString(text) < s.longest
}

// starting returns the stop string that text starts with, or "".
func (s stopStrings) starting(text string) string {
	for _, stop := range s.strings {
		if strings.HasPrefix(text, stop) {
			return stop
		}
	}
	return ""
}

// openEnd returns the length of the longest end of text that could grow into a stop string.
func (s stopStrings) openEnd(text string) int {
	for length := min(len(text), s.longest-1); length > 0; length-- {
		for _, stop := range s.strings {
			if len(stop) > length && strings.HasPrefix(stop, text[len(text)-length:]) {
				return length
			}
		}
	}
	return 0
}

// stopper does an engine's work on stop strings. It takes over when one may begin
// before a cut and end after it, since the next engine sees only the second half.
type stopper struct {
	stopStrings
	tail string // the end of the text so far, from where a match could begin
	sent int    // how much of tail the client has

	// ids are the last tokens, enough to hold any stop string. detokenize is nil if they are not known.
	ids        []int
	detokenize Detokenizer
}

// noteIDs takes the ids of the piece that is about to be fed.
func (s *stopper) noteIDs(ids jsonedit.Value) {
	s.ids = append(s.ids[max(0, len(s.ids)-s.longest):], readIDs(ids)...)
}

// tokensUpTo returns how many of the last piece's tokens it took to complete the stop string.
func (s *stopper) tokensUpTo(ctx context.Context, stop string, inPiece int) (int, error) {
	if s.detokenize == nil || inPiece < 2 {
		return inPiece, nil
	}
	before, earlier := len(s.ids)-inPiece, 0
	for kept := range inPiece {
		text, err := s.detokenize(ctx, jsonedit.Ints(s.ids[:before+kept]))
		if matches := strings.Count(text, stop); kept == 0 && err == nil {
			earlier = matches
		} else if err != nil || matches > earlier {
			return kept, err
		}
	}
	return inPiece, nil
}

// feed takes more text, and returns what the client may have and the stop string
// that ended the answer, if one did. Nothing matches unless armed.
func (s *stopper) feed(text string, armed bool) (out, matched string) {
	known := len(s.tail)
	s.tail += strings.Clone(text) // it points into a chunk, whose memory is reused
	for end := known + 1; armed && end <= len(s.tail); end++ {
		for _, stop := range s.strings {
			if !strings.HasSuffix(s.tail[:end], stop) {
				continue
			}
			if !s.included {
				end -= len(stop)
			}
			out, s.tail, s.sent = s.tail[s.sent:max(end, s.sent)], "", 0
			return out, stop
		}
	}
	keepFrom := len(s.tail) - s.openEnd(s.tail)
	release := max(keepFrom, s.sent)
	if s.included {
		release = len(s.tail)
	}
	out, s.tail, s.sent = s.tail[s.sent:release], s.tail[keepFrom:], release-keepFrom
	return out, ""
}

// flush returns what is still held back, at the end of the answer.
func (s *stopper) flush() (out string) {
	out, s.sent = s.tail[s.sent:], len(s.tail)
	return out
}
