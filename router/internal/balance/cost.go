package balance

// Load is what a worker has in hand, from all routers.
type Load struct {
	// QueuedTokens is Q: the prompt tokens that await their prefill.
	QueuedTokens int
	// Sequences is B: the sequences in flight.
	Sequences int
}

// cost is (Q + U)(B + 1), the rule of the LMetric paper (arXiv 2603.15202), for
// a request with U prompt tokens to compute. The first factor is the prefill that
// the request waits for and the second the batch it joins, and their product
// needs no weights.
func cost(load Load, uncachedTokens int) float64 {
	return float64(load.QueuedTokens+max(uncachedTokens, 1)) * float64(load.Sequences+1)
}

// option is a worker as a request sees it.
type option struct {
	load     Load
	uncached int // U: the prompt tokens that this worker would have to compute
}

// cheapest returns the index of the option with the lowest cost. Ties are broken
// with random, which returns a number below its argument.
func cheapest(options []option, random func(int) int) int {
	best, ties := 0, 1
	for i := 1; i < len(options); i++ {
		switch c, lowest := cost(options[i].load, options[i].uncached), cost(options[best].load, options[best].uncached); {
		case c < lowest:
			best, ties = i, 1
		case c == lowest:
			if ties++; random(ties) == 0 {
				best = i
			}
		}
	}
	return best
}
