package resume

import (
	"context"
	"flotilla/internal/protocol/jsonedit"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// leadIn is how many prompt ids are decoded before the output, because some
	// tokenizers drop a space at the start of a text.
	leadIn = 4
	// maxBackUp bounds the ids that are given up to reach the end of a character.
	maxBackUp = 12
	// anchorSize is how much of the sent text must be found at the end of the decoded one.
	anchorSize = 24
)

// specialToken matches tokens that the engine leaves out of its text and /detokenize does not.
var specialToken = regexp.MustCompile(`<[|｜][^>]*>|</s>|<[a-z_]*(eos|end)[a-z_]*>`)

// decoder turns the ids that follow a prompt into text.
type decoder struct {
	detokenize Detokenizer
	lead       []int
	leadText   string
}

func newDecoder(ctx context.Context, detokenize Detokenizer, prompt []int) (d *decoder, err error) {
	d = &decoder{detokenize: detokenize, lead: prompt[max(0, len(prompt)-leadIn):]}
	d.leadText, err = detokenize(ctx, jsonedit.Ints(d.lead))
	return d, err
}

func (d *decoder) decode(ctx context.Context, ids []int) (string, error) {
	decoded, err := d.detokenize(ctx, jsonedit.Ints(slices.Concat(d.lead, ids)))
	text, follows := strings.CutPrefix(decoded, d.leadText)
	if err == nil && !follows {
		err = unsafe("the engine's tokens cannot be read apart from its prompt")
	}
	return text, err
}

// lag is how the sent text stands to the generated ids. An engine holds back the
// characters that may begin a stop string, and half a multi-byte character.
type lag struct {
	ids     []int  // those to keep: they end with a whole character
	unsent  string // their text that the client lacks
	framing framing
}

// findLag returns false if the ids cannot be lined up with the sent text.
func (p *planner) findLag(ctx context.Context) (lag, bool) {
	s := p.state
	if len(s.context) == 0 {
		return lag{}, false
	}
	decoder, err := newDecoder(ctx, p.engine.Detokenize, s.context)
	if err != nil {
		return lag{}, false
	}
	// vLLM repeats the whole prompt in its output if the ids end inside a character.
	for keep := len(s.ids); keep >= max(0, len(s.ids)-maxBackUp); keep-- {
		generated, err := decoder.decode(ctx, s.ids[:keep])
		if err != nil {
			break
		}
		// The tag that ends the reasoning may have come in one chunk with the last of that. It is generated again.
		tags := marker.FindAllString(generated, -1)
		unseenTag := p.next.inReasoning && !p.stops.holdsBack() && len(tags) > 0 &&
			strings.HasSuffix(generated, tags[len(tags)-1]) && !strings.HasSuffix(s.words(), tags[len(tags)-1])
		if !unseenTag && !strings.HasSuffix(generated, string(utf8.RuneError)) {
			if unsent, found := p.unsentEnd(s.covered + generated); found {
				return lag{s.ids[:keep], unsent, readFraming(decoder.leadText, s.covered+generated, s.words()+unsent)}, true
			}
			break
		}
	}
	return lag{}, false
}

// unsentEnd returns the end of the decoded text that the client has not been sent.
func (p *planner) unsentEnd(decoded string) (string, bool) {
	s := p.state
	sent := s.words()
	unsent, found := strings.CutPrefix(decoded, sent)
	if !found {
		// The engine left out markers or special tokens, so only the ends can be
		// lined up, and they must fit in one way only.
		if len(s.text) > 0 {
			sent = string(s.text)
		}
		anchor, fits := sent[max(0, len(sent)-anchorSize):], 0
		for end := max(0, len(decoded)-p.stops.longest*utf8.UTFMax); end <= len(decoded); end++ {
			if strings.HasSuffix(decoded[:end], anchor) && p.stops.couldHoldBack(decoded[end:]) {
				unsent, fits = decoded[end:], fits+1
			}
		}
		found = fits == 1
	}
	if found && p.stops.starting(unsent) != "" {
		return unsent, true
	}
	// A parser may have been holding the start of a tool call, or the end of the reasoning.
	parsed := len(s.reasoning) > 0 && len(s.text) == 0 || !p.request.Body.Get("tools").IsEmpty()
	return unsent, found && p.stops.couldHoldBack(unsent) && !specialToken.MatchString(unsent) && (!parsed || !strings.ContainsAny(unsent, "<[{"))
}
