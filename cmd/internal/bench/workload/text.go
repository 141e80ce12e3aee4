package workload

import (
	"math/rand/v2"
	"strings"
)

// words are common and of at most six letters, so that with its leading space
// each is one token to the simulator and to the usual vocabularies.
var words = strings.Fields(`
	time year people way day man thing woman life child world school state family group light
	hand part place case week system work night point home water room mother area money story
	fact month lot right study book eye job word side kind head house friend father power
	hour game line end member law car city name team minute idea body back parent face
	level office door health person art war party result change reason girl moment air force food
	good new first last long great little own other old big high small large next early
	young few public bad same able true full free clear strong real best sure low late
	make know take see come think look want give use find tell ask seem feel try`)

// Text is a prompt that is written out only when it is sent.
type Text []Block

// Block is a run of filler words. Of two blocks with one ID, the shorter is a
// prefix of the longer.
type Block struct {
	ID     uint64
	Tokens int
}

// Spell writes the text out. Each salt gives it other words.
func (t Text) Spell(salt uint64) string {
	var text strings.Builder
	for _, block := range t {
		random := rand.NewPCG(block.ID, salt)
		text.Grow(6 * block.Tokens)
		for range block.Tokens {
			text.WriteByte(' ')
			text.WriteString(words[random.Uint64()%uint64(len(words))])
		}
	}
	return text.String()
}
