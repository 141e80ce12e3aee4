package link

import (
	"encoding/binary"
	"errors"
)

// A ZeroMQ message is a batch of frames, each laid out as
//
//	type (1 byte) | stream id (uvarint) | payload size (uvarint) | payload
//
// This layout and the hello frame are the same in every protocol version.
// Frames of an unknown type are skipped.
type frame struct {
	typ     frameType
	stream  uint64
	payload []byte
}

type frameType byte

const (
	frameHello    frameType = 1 // JSON of a hello; the first frame in each direction
	framePing     frameType = 2 // the sender's proofs of its keys, or nothing
	frameGoodbye  frameType = 3 // the reason, as text; the last frame
	frameOpen     frameType = 4
	frameClose    frameType = 5
	frameCredit   frameType = 6 // uvarint: more bytes that may be sent on the stream
	frameMessage  frameType = 7 // kind (1 byte), then a whole message
	frameBegin    frameType = 8 // kind, encoding (1 byte each), uvarint size; fragments follow
	frameFragment frameType = 9
	frameReceipt  frameType = 10 // uvarint: more bytes of fragments that have arrived, in any stream
)

const (
	// maxFragment is the most message data that one frame carries.
	maxFragment = 32 << 10
	// maxLoan is how far a large message may run ahead of its reader, beyond the window.
	maxLoan = 512 << 10
	// batchSize is the size at which a batch is closed. Any batch counts as a sign
	// of life, so a backlog cannot look like silence.
	batchSize = 128 << 10
	// maxBatch is the largest ZeroMQ message that is accepted.
	maxBatch = 1 << 20
	// frameCost is charged against credit for each frame, so that empty ones are bounded too.
	frameCost = 16
)

var errMalformed = errors.New("malformed frame")

// appendFrame appends a frame whose payload is head followed by data.
func appendFrame(dst []byte, typ frameType, stream uint64, head, data []byte) []byte {
	dst = binary.AppendUvarint(append(dst, byte(typ)), stream)
	dst = binary.AppendUvarint(dst, uint64(len(head)+len(data)))
	return append(append(dst, head...), data...)
}

// cutFrame splits the first frame off a batch that is not empty.
func cutFrame(batch []byte) (f frame, rest []byte, err error) {
	f.typ, rest = frameType(batch[0]), batch[1:]
	var width int
	if f.stream, width = binary.Uvarint(rest); width <= 0 {
		return frame{}, nil, errMalformed
	}
	rest = rest[width:]
	size, width := binary.Uvarint(rest)
	if width <= 0 || size > uint64(len(rest)-width) {
		return frame{}, nil, errMalformed
	}
	f.payload = rest[width:][:size:size]
	return f, rest[width:][size:], nil
}
