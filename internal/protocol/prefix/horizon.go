package prefix

const (
	// marks is at how many places a Probe looks at a prompt, evenly spaced.
	marks = 8
	// shortestProbe, in bytes, makes the marks at least two blocks apart.
	shortestProbe = 2 * marks * smallestBlock
	// surprisingMarks must be both forgotten and cached to show that an index keeps too little.
	// Fewer may be a template's own text.
	surprisingMarks = 3
	// forgotten is the depth of a block that the index lacks.
	forgotten = -1
)

// horizon is how far back an index goes, in tokens from its newest block. An engine that offloads
// holds more than its stated capacity. So the index keeps some blocks beyond those that it believes
// in, and moves both bounds by the hits that the engine reports.
type horizon struct {
	// capacity <= believed < kept
	capacity, believed, kept int
}

func newHorizon(capacity int) horizon {
	return horizon{capacity: capacity, believed: capacity, kept: leastKept(capacity)}
}

func leastKept(believed int) int { return believed + believed/8 }

// noteHit takes the depth of a block that the engine had.
func (h *horizon) noteHit(depth int) {
	if depth > h.believed {
		h.believed += (depth - h.believed) / 2
		h.kept = max(h.kept, 2*depth)
	}
}

// noteMiss takes the depth of a block that it lacked. One within the capacity says nothing of what lies beyond.
func (h *horizon) noteMiss(depth int) {
	if depth <= h.capacity {
		return
	}
	if depth <= h.believed {
		h.believed = max(h.believed-max((h.believed-depth)/2, h.believed/16), h.capacity)
	}
	h.kept = max(h.kept-h.kept/8, leastKept(h.believed))
}

// Probe is how deep in an index the parts of a prompt lay before its call. The zero Probe teaches nothing.
type Probe struct {
	depths [marks]int
	// branch stands for the first block that was not believed, or is 0.
	branch uint32
}

// Probe is called with the prompt's Match before the prompt is used, and its result given to Learn.
func (x *Index) Probe(blocks []uint64, held Match, bytes int) (p Probe) {
	if bytes < shortestProbe || x.tokens <= x.capacity {
		return p
	}
	if held.Blocks < len(blocks) {
		// Of calls that overlap, the later ones hit what the first has just computed.
		p.branch = uint32(scramble(blocks[held.Blocks]) >> 32)
		running := &x.branches[uint8(p.branch)]
		if *running == p.branch {
			return p
		}
		*running = p.branch
	}
	block := 0
	for mark := range p.depths {
		for block < len(blocks) && Span(block+1) <= bytes*(2*mark+1)/(2*marks) {
			block++
		}
		if block < len(blocks) {
			p.depths[mark] = x.depthOf(x.placeOf(blocks[block]))
		}
	}
	return p
}

// depthOf estimates the tokens of the blocks that are newer than one. It is exact as to whether that is believed.
func (x *Index) depthOf(at place) int {
	if at == 0 {
		return forgotten
	}
	used, edge, oldest := x.nodes[at].used, x.nodes[x.edge].used, x.nodes[x.nodes[0].newer].used
	if x.doubts(at) {
		return x.believed + 1 + int(float64(x.doubted)*float64(edge-used)/float64(edge-oldest+1))
	}
	return int(float64(min(x.tokens-x.doubted, x.believed)) * float64(x.clock-used) / float64(x.clock-max(edge, oldest)+1))
}

// Learn takes the share of a probed prompt that the engine had cached. Each part of the prompt
// speaks for its own depth, so a hit on a system prompt says nothing for the old blocks after it.
// Tokens are not spread evenly over bytes, so the mark nearest to the hit's end counts for neither side.
func (x *Index) Learn(p Probe, cached float64) {
	if running := &x.branches[uint8(p.branch)]; *running == p.branch {
		*running = 0
	}
	deepest, surprises := 0, 0
	for mark, depth := range p.depths {
		if float64(mark+1) <= cached*marks {
			if deepest = max(deepest, depth); depth == forgotten {
				surprises++
			}
		} else if float64(mark) >= cached*marks {
			x.noteMiss(depth)
			break
		}
	}
	if x.noteHit(deepest); surprises >= surprisingMarks {
		x.kept = max(x.kept, x.tokens+x.tokens/2)
	}
}
