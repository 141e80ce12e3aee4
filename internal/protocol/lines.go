package protocol

// LinesType is the media type of a stream with a JSON object on each line. A router knows
// such a stream by its first byte, since no server-sent event starts with a brace.
const LinesType = "application/x-ndjson"
