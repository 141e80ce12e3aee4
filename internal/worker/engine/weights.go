package engine

// Weights is what an engine tells of its weights without running them. The zero value is
// right for an engine that tells nothing.
type Weights struct {
	// Version is the one that its operator has declared to the engine, if any.
	Version string
	// Edition changes when the files of any of its models are replaced. It is not compared between engines.
	Edition string
	// RootsAreDigests says that the Root of each of its models names the model's content.
	RootsAreDigests bool
	// Bytes is their size, or 0 if it is unknown.
	Bytes int64
	// MayBePrecise says that the engine computes in float32 unless its logits are seen to be rounded.
	MayBePrecise bool
	// Replaceable says that the engine takes new weights while it runs.
	Replaceable bool
	// Blind says that the engine computes no prompt by itself, so its answers show nothing of them.
	Blind bool
}
