package resume

import (
	"encoding/binary"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// IsOpaque reports whether a delta tells of output that no engine can continue. It is cheap enough for every event.
func IsOpaque(delta []byte) bool {
	for len(delta) > 0 {
		size, width := binary.Uvarint(delta[1:])
		if tag(delta[0]) == tagOpaque || width <= 0 || size > uint64(len(delta)-1-width) {
			return true
		}
		delta = delta[1+width+int(size):]
	}
	return false
}

// IsDoubtful reports whether a request has a setting under which even an engine without resume gaps may fail to continue it.
func IsDoubtful(resumer engine.Resumer, dialect protocol.Dialect, body *jsonedit.Object) bool {
	return HasSeveral(dialect, body) || engine.WantsLogprobs(dialect, body) || engine.FirstOn(body, "echo", "suffix") != "" ||
		resumer.Stateful(dialect, body, "") != ""
}
