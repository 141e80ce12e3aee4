package resume

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"flotilla/internal/worker/answer"
)

// maxSilent is how many tokens without output are awaited before they must be explained.
const maxSilent = 16

// marker matches the tags that frame the parts of an answer, such as </think>, <|end|> and [THINK].
var marker = regexp.MustCompile(`<[^<>\s]{1,40}>|\[/?[A-Z_]+\]`)

var errParserLost = unsafe("the engine's parser did not pick up where the answer stopped")

// framing is what the old engine's parser kept from the client.
type framing struct {
	// tagsOnly is false if it also kept words, as of gpt-oss's <|channel|>final<|message|>, or if
	// that is not known. Only the parser can tell where such a header ends.
	tagsOnly bool
	// closers would end the tags that it took. A parser that shows one never saw its opening.
	closers []string
}

// readFraming compares what was generated, after the end of the prompt, with what the client has of it.
func readFraming(lead, generated, sent string) framing {
	words := func(text string) string { return strings.Join(strings.Fields(marker.ReplaceAllString(text, "")), "") }
	f := framing{tagsOnly: words(generated) == words(sent)}
	closing := strings.NewReplacer("<|START", "<|END", "<", "</", "[", "[/")
	for _, tag := range slices.Compact(slices.Sorted(slices.Values(marker.FindAllString(lead+generated, -1)))) {
		if closer := closing.Replace(tag); !strings.Contains(sent, tag) && !strings.Contains(sent, closer) {
			f.closers = append(f.closers, closer)
		}
	}
	return f
}

// parserWatch checks that the parser of a continued chat has picked up where the old one stopped.
//
// An engine parses only what it generates, and each parser guesses its first state from the prompt
// in its own way, or not at all. One that guesses wrong swallows text, shows tags, or puts text in
// the wrong field. No route tells which parser an engine has, so its first output is compared with
// the tokens that it was made from.
type parserWatch struct {
	framing
	stops       stopStrings
	inReasoning bool
	// midText says that the client has more than white space of the field that goes on.
	midText bool
	// decoder is nil until the engine has told its prompt ids, which some never do.
	decoder *decoder

	// These describe the continuation until its first output has been confirmed.
	ids             []int
	reasoning, text string
	confirmed       bool
}

// see checks the next piece, and gives it back the white space that a parser trims off the start of an answer.
func (w *parserWatch) see(ctx context.Context, piece *answer.Piece) error {
	for _, closer := range w.closers {
		if strings.Contains(piece.Text, closer) || strings.Contains(piece.Reasoning, closer) {
			return errParserLost
		}
	}
	if w.confirmed {
		return nil
	}
	callBegan := len(piece.Calls) > 0 || piece.Opaque != ""
	wasSilent, wasPatient := w.reasoning+w.text == "", len(w.ids) < maxSilent
	w.ids = append(w.ids, readIDs(piece.IDs)...)
	w.reasoning, w.text = w.reasoning+strings.Clone(piece.Reasoning), w.text+strings.Clone(piece.Text)
	w.confirmed = strings.TrimSpace(w.reasoning+w.text) != "" || callBegan || piece.Finish != ""
	switch {
	case w.reasoning != "" && !w.inReasoning, piece.Finish != "" && w.looksUnparsed(piece.Text):
		return errParserLost
	case w.decoder == nil:
		return nil
	case !w.confirmed && piece.Reasoning+piece.Text == "" && (!wasPatient || len(w.ids) < maxSilent):
		return nil
	}
	generated, err := w.decoder.decode(ctx, w.ids)
	if err != nil {
		return err
	}
	if wasSilent {
		w.restoreSpace(generated, piece)
	}
	if w.explains(generated, callBegan) {
		return nil
	}
	// The token that ends an answer is never shown, and need not look like a tag.
	if piece.Finish != "" && piece.Finish != "length" && len(w.ids) > 0 {
		if generated, err = w.decoder.decode(ctx, w.ids[:len(w.ids)-1]); err != nil || w.explains(generated, callBegan) {
			return err
		}
	}
	return errParserLost
}

// looksUnparsed reports whether the last text of a stream holds what ended it. That is how a parser gives up.
func (w *parserWatch) looksUnparsed(text string) bool {
	return specialToken.MatchString(text) ||
		!w.stops.included && slices.ContainsFunc(w.stops.strings, func(stop string) bool { return strings.Contains(text, stop) })
}

func (w *parserWatch) restoreSpace(generated string, piece *answer.Piece) {
	shown, field := &w.text, &piece.Text
	if w.inReasoning {
		shown, field = &w.reasoning, &piece.Reasoning
	}
	if words := trimStart(*shown); w.midText && words != "" && strings.HasPrefix(trimStart(generated), words) {
		*shown = strings.TrimSuffix(generated, trimStart(generated)) + words
		*field = *shown
	}
}

// explains reports whether a parser that has its place could have made the output so far of the generated text.
func (w *parserWatch) explains(generated string, callBegan bool) bool {
	rest, follows := strings.CutPrefix(generated, w.reasoning)
	text := w.text
	if w.inReasoning && (text != "" || callBegan) {
		// It has left the reasoning, which takes a tag, and parsers differ in the white space that they keep around that.
		rest, text = trimStart(rest), trimStart(text)
		tag := marker.FindString(rest)
		follows = follows && tag != "" && strings.HasPrefix(rest, tag) && (w.tagsOnly || !callBegan)
		if rest = trimStart(strings.TrimPrefix(rest, tag)); text == "" {
			return follows && (callBegan || w.couldHoldBack(rest))
		}
	}
	if !strings.HasPrefix(rest, text) && w.tagsOnly {
		rest = specialToken.ReplaceAllString(rest, "") // the engine skips them before its parser sees them
	}
	rest, hasText := strings.CutPrefix(rest, text)
	if callBegan {
		return follows && hasText && w.tagsOnly && beginsMarkup(rest)
	}
	return follows && hasText && w.couldHoldBack(rest)
}

// couldHoldBack reports whether an engine or its parser may wait with this end of the text, or end the answer at it.
func (w *parserWatch) couldHoldBack(end string) bool {
	for at := range end + " " {
		if !w.stops.couldHoldBack(end[:at]) {
			break
		}
		rest := strings.Trim(end[at:], " \t\r\n"+string(utf8.RuneError))
		if rest == "" || w.stops.starting(end[at:]) != "" || beginsMarkup(rest) && (w.tagsOnly || marker.ReplaceAllString(rest, "") == "" || len(rest) == 1) {
			return true
		}
	}
	return false
}

// beginsMarkup reports whether text starts as tags and tool calls do.
func beginsMarkup(text string) bool { return strings.IndexAny(trimStart(text), "<[{") == 0 }

func trimStart(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }
