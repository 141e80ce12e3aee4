package relay

import (
	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/resume"
)

// maxHeldBack bounds the chunks that wait for one with text.
const maxHeldBack = 16 << 10

// outbox turns chunks into events for the router. The client's bytes and their
// resume delta travel in one event, so a cut can never part them.
type outbox struct {
	call      *Call
	needsHead bool
	data      []byte // chunks in their wire form, not yet sent
	delta     []byte // of those chunks, and of the one in hand
	hasOutput bool
	scratch   []byte

	// finish is the chunk that finished the last choice, while it is held.
	finish *jsonedit.Object
}

// send sends a chunk, after any that were held.
func (o *outbox) send(chunk *jsonedit.Object, hasOutput bool) error {
	o.add(chunk, hasOutput)
	return o.flush()
}

// holdBack keeps a chunk that has token ids but no text for the next one that has.
// A client loses nothing by that, and a cut then falls where text and ids agree.
func (o *outbox) holdBack(chunk *jsonedit.Object) error {
	if o.add(chunk, true); len(o.data) > maxHeldBack {
		return o.flush()
	}
	return nil
}

// holdFinish keeps the last chunk that the client will see. Engines put their
// fingerprint or timings on the last chunk, which is now a usage chunk that only we asked for.
func (o *outbox) holdFinish(chunk *jsonedit.Object, hasOutput bool) (err error) {
	o.addFinish()
	o.finish, err = jsonedit.Parse(chunk.Append(nil))
	o.hasOutput = o.hasOutput || hasOutput
	return err
}

// releaseFinish sends whatever is still held, at the end of the stream.
func (o *outbox) releaseFinish(usageChunk jsonedit.Value) error {
	for name, value := range usageChunk.Members() {
		if o.finish != nil && value.IsSet() && name != "usage" && !o.finish.Get(name).IsSet() {
			o.finish.Set(name, value)
		}
	}
	if o.addFinish(); len(o.data) == 0 {
		return nil
	}
	return o.flush()
}

func (o *outbox) addFinish() {
	if finish := o.finish; finish != nil {
		o.finish = nil
		o.add(finish, false)
	}
}

func (o *outbox) add(chunk *jsonedit.Object, hasOutput bool) {
	o.addFinish()
	if o.needsHead && o.call.Request.Resumable {
		o.needsHead, o.delta = false, resume.AppendHead(o.delta, chunk)
	}
	o.scratch = chunk.Append(o.scratch[:0])
	o.data = sse.Event{Data: o.scratch}.Append(o.data)
	o.hasOutput = o.hasOutput || hasOutput
}

func (o *outbox) flush() error {
	err := o.call.send(kindOf(o.hasOutput), protocol.Event{Data: o.data, Delta: o.delta})
	o.data, o.delta, o.hasOutput = o.data[:0], emptied(o.delta), false
	return err
}

// emptied returns a buffer for reuse, unless it is large. The ids of a prompt come
// once, and the stream may last for minutes.
func emptied(buffer []byte) []byte {
	if cap(buffer) > maxHeldBack {
		return nil
	}
	return buffer[:0]
}
