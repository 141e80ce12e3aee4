package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"

	"flotilla/internal/protocol"
)

// ErrVersion is wrapped by the error of a link whose ends differ in their protocol version.
var ErrVersion = errors.New("the protocol versions differ")

// hello is how each end introduces itself.
type hello struct {
	Version int    `json:"version"`
	StartID string `json:"start_id"`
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
	if h.Version != protocol.Version {
		// The peer may be shown this too, so it does not say which end has which.
		return hello{}, fmt.Errorf("%w: one end speaks %d and the other %d; upgrade the older one, which `flotilla version` tells",
			ErrVersion, min(h.Version, protocol.Version), max(h.Version, protocol.Version))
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
