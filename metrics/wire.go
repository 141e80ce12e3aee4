package metrics

// The generated code of package protocol calls these.

// MarshalMsg appends the report's wire form to dst.
func (r *Report) MarshalMsg(dst []byte) ([]byte, error) { return r.marshalMsg(dst) }

// UnmarshalMsg reads a report, and returns what follows it.
func (r *Report) UnmarshalMsg(data []byte) ([]byte, error) { return r.unmarshalMsg(data) }

// Msgsize returns at least the size of the wire form.
func (r *Report) Msgsize() int { return r.msgsize() }
