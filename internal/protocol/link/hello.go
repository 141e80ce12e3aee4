package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"flotilla/internal/protocol"
)

// ErrVersion is wrapped by the error of a link whose ends share no protocol version.
var ErrVersion = errors.New("no protocol version in common")

// hello is how each end introduces itself.
type hello struct {
	Version       int    `json:"version"`
	OldestVersion int    `json:"oldest_version"`
	StartID       string `json:"start_id"`
	// Window is the credit, in bytes, that each stream towards the sender starts with.
	Window int `json:"window"`
	// Compress asks the receiver to compress large messages.
	Compress bool `json:"compress,omitempty"`
	// Proofs show which keys the sender holds.
	Proofs []byte `json:"proofs,omitempty"`
}

// validStartID keeps a peer's start id fit for logs and labels.
var validStartID = regexp.MustCompile(`^[[:graph:]]{1,64}$`)

func (h hello) encode() []byte {
	text, _ := json.Marshal(h) // strings and numbers always encode
	return text
}

func decodeHello(payload []byte) (hello, error) {
	var h hello
	if err := json.Unmarshal(payload, &h); err != nil || h.Window <= 0 {
		return hello{}, errMalformed
	}
	if h.Version < protocol.OldestVersion || h.OldestVersion > protocol.Version {
		return hello{}, fmt.Errorf("%w: the peer speaks %d to %d and this process %d to %d; upgrade the older one, a release at a time",
			ErrVersion, h.OldestVersion, h.Version, protocol.OldestVersion, protocol.Version)
	}
	if !validStartID.MatchString(h.StartID) {
		return hello{}, errMalformed
	}
	return h, nil
}

// receiveHello takes the peer's first frame. The caller holds mu.
func (c *Conn) receiveHello(payload []byte) error {
	h, err := decodeHello(payload)
	if err != nil {
		return err
	}
	if !c.guard.accepts(h.Proofs) {
		return ErrSecret
	}
	c.peer, c.peerProofs = h, h.Proofs
	close(c.greeted)
	return nil
}
