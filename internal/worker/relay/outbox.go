package relay

import (
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/protocol/sse"
	"flotilla/internal/worker/codec"
	"flotilla/internal/worker/resume"
)

const (
	// maxHeldBack bounds the chunks that wait for one with text.
	maxHeldBack = 16 << 10
	// progressInterval is how often the router hears of the tokens in them.
	progressInterval = 250 * time.Millisecond
)

// outbox turns chunks into events for the router. The client's bytes and their
// resume delta travel in one event, so a cut can never part them.
type outbox struct {
	call      *Call
	needsHead bool
	data      []byte // chunks in their wire form, not yet sent
	delta     []byte // of those chunks, and of the one in hand
	hasOutput bool
	begun     bool // the router knows that there is output
	scratch   []byte
	silent    time.Time // since when the router has not heard of the chunks that are held back

	// finish is the chunk that finished the last choice, while it waits for the usage.
	finish *jsonedit.Object
	// writer is nil unless the client gets the events of another dialect in place of the chunks.
	writer *eventWriter
}

// send sends a chunk, after any that were held.
func (o *outbox) send(chunk *jsonedit.Object, hasOutput bool) error {
	if o.add(chunk, hasOutput); o.finish != nil {
		return nil
	}
	return o.flush()
}

// holdBack keeps a chunk that has token ids but no text for the next one that has.
// A client loses nothing by that, and a cut then falls where text and ids agree.
func (o *outbox) holdBack(chunk *jsonedit.Object, now time.Time) error {
	switch o.add(chunk, true); {
	case len(o.data) > maxHeldBack:
		return o.flush()
	case !o.begun && o.call.relayed: // the router times the first token
		o.begun, o.silent = true, now
		return o.call.send(protocol.KindTokens, nil, nil)
	case o.silent.IsZero():
		o.silent = now
	case now.Sub(o.silent) > progressInterval && o.call.relayed:
		o.silent = now
		return o.call.send(protocol.KindEvent, nil, nil)
	}
	return nil
}

func (o *outbox) holdFinish(chunk *jsonedit.Object, hasOutput bool) (err error) {
	o.addFinish()
	o.finish, err = jsonedit.Parse(chunk.Append(nil))
	o.hasOutput = o.hasOutput || hasOutput
	return err
}

// close sends whatever is still held, and completes the end of the call. Engines put their fingerprint or
// timings on the last chunk, so the finish gets those of a usage chunk that only we asked for.
func (o *outbox) close(end *protocol.End, usageChunk jsonedit.Value, ending codec.Ending) error {
	if o.writer != nil {
		o.addFinish()
		err := o.writer.add(o.delta)
		o.writer.finish(end, ending)
		return err
	}
	if end.Done = true; o.call.Request.WantsUsage {
		end.Body = []byte(usageChunk)
	} else if o.finish != nil {
		for name, value := range usageChunk.Members() {
			if value.IsSet() && name != "usage" && !o.finish.Get(name).IsSet() {
				o.finish.Set(name, value)
			}
		}
	}
	if o.addFinish(); len(o.data) == 0 {
		return nil
	}
	if o.call.Request.Resumable {
		o.delta = resume.AppendUsage(o.delta, ending.Usage)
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
	if o.writer == nil {
		o.addFinish()
		o.scratch = chunk.Append(o.scratch[:0])
		o.data = sse.Event{Data: o.scratch}.Append(o.data)
	}
	if o.needsHead && o.call.Request.Resumable {
		o.needsHead, o.delta = false, resume.AppendHead(o.delta, chunk)
	}
	o.hasOutput = o.hasOutput || hasOutput
}

func (o *outbox) flush() error {
	if o.writer != nil {
		if err := o.writer.add(o.delta); err != nil {
			return err
		}
		o.data = o.writer.take(o.data)
	}
	o.begun = o.begun || o.hasOutput
	err := o.call.send(kindOf(o.hasOutput), o.data, o.delta)
	o.data, o.delta, o.hasOutput, o.silent = o.data[:0], emptied(o.delta), false, time.Time{}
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
