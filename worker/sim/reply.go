package sim

import (
	"bytes"
	"net/http"

	"flotilla/worker/sim/internal/api"
	"flotilla/worker/sim/internal/engine"
)

// reply is the response to a generation request. It ends with one of finish,
// fail and breakOff, which ignore a client that has gone.
type reply interface {
	add(engine.Output)
	// flush sends all that can be sent so far, and blocks while the client is not reading.
	flush() error
	finish()
	fail(*api.Error)
	// breakOff ends the HTTP response properly with the reply incomplete.
	breakOff()
}

func newReply(w http.ResponseWriter, call *api.Call, f faults, rust bool) reply {
	if !call.Stream {
		return &wholeReply{w: w, body: api.NewWhole(call)}
	}
	contentType := "text/event-stream; charset=utf-8"
	if rust {
		contentType = "text/event-stream"
	}
	w.Header().Set("Content-Type", contentType)
	events := api.NewEvents(call)
	return &streamedReply{w: w, events: events, unsent: events.AppendStart(nil), crlf: f.CRLF, byteAtATime: f.ByteAtATime}
}

type wholeReply struct {
	w    http.ResponseWriter
	body api.Whole
}

func (r *wholeReply) add(out engine.Output) { r.body.Add(out) }
func (r *wholeReply) flush() error          { return nil }
func (r *wholeReply) finish()               { writeJSON(r.w, http.StatusOK, r.body.Bytes()) }
func (r *wholeReply) fail(err *api.Error)   { writeError(r.w, err) }
func (r *wholeReply) breakOff()             { writeJSON(r.w, http.StatusOK, []byte(`{"choices":[`)) }

// streamedReply sends its status at the first flush, before any token, as vLLM does.
type streamedReply struct {
	w                 http.ResponseWriter
	events            api.Events
	unsent            []byte
	crlf, byteAtATime bool
}

func (r *streamedReply) add(out engine.Output) { r.unsent = r.events.Append(r.unsent, out) }

func (r *streamedReply) flush() error {
	data := r.unsent
	r.unsent = r.unsent[:0]
	if r.crlf {
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
	}
	for ; r.byteAtATime && len(data) > 1; data = data[1:] {
		if err := r.send(data[:1]); err != nil {
			return err
		}
	}
	return r.send(data)
}

func (r *streamedReply) send(data []byte) error {
	if _, err := r.w.Write(data); err != nil {
		return err
	}
	return http.NewResponseController(r.w).Flush()
}

func (r *streamedReply) finish() {
	r.unsent = r.events.AppendEnd(r.unsent)
	_ = r.flush()
}

func (r *streamedReply) fail(err *api.Error) {
	r.unsent = r.events.AppendFailure(r.unsent, err)
	_ = r.flush()
}

func (r *streamedReply) breakOff() { _ = r.flush() }
