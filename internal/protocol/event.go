package protocol

import (
	"encoding/binary"
	"errors"
)

// Event is a piece of a stream. On the wire it is the size of Data as a uvarint,
// then Data, then Delta.
type Event struct {
	// Data goes to the client as it is.
	Data []byte
	// Delta is what another worker needs to know of Data in order to continue after
	// it. Routers only join the deltas.
	Delta []byte
}

// Append appends the event's wire form to dst.
func (e Event) Append(dst []byte) []byte {
	return append(append(binary.AppendUvarint(dst, uint64(len(e.Data))), e.Data...), e.Delta...)
}

// DecodeEvent reads an Event, which points into message.
func DecodeEvent(message []byte) (Event, error) {
	size, width := binary.Uvarint(message)
	if width <= 0 || size > uint64(len(message)-width) {
		return Event{}, errors.New("malformed event")
	}
	return Event{Data: message[width:][:size], Delta: message[width:][size:]}, nil
}
