package prefix

import (
	"math/rand/v2"
	"testing"
)

const statedCapacity = 100_000

// offloading is an index that follows an engine, whose cache is a list of its true size.
type offloading struct {
	*Index
	engine *Index
	random *rand.Rand
	// system is how many of a prompt's 32 blocks all share.
	system int
}

func newOffloading(times, system int) *offloading {
	return &offloading{Index: NewIndex(statedCapacity), engine: NewIndex(times * statedCapacity), random: rand.New(rand.NewPCG(1, 2)), system: system}
}

func (o *offloading) prompt(id int) []uint64 {
	blocks := make([]uint64, fineBlocks)
	for i := range blocks {
		if blocks[i] = uint64(i); i >= o.system {
			blocks[i] |= uint64(id+1) << 8
		}
	}
	return blocks
}

// serve returns the blocks that the index promised, and those that the engine had.
func (o *offloading) serve(id int) (promised, had int) {
	blocks := o.prompt(id)
	probe := o.Probe(blocks, o.Match(blocks), Span(len(blocks)))
	promised, had = o.Match(blocks).Blocks, o.engine.Match(blocks).Blocks
	for _, x := range []*Index{o.Index, o.engine} {
		x.Use(blocks, 0.25, 0)
		x.Trim()
	}
	o.Learn(probe, float64(had)/float64(len(blocks)))
	return promised, had
}

// run draws from prompts that fill the stated capacity ten times, and returns the share that the index judged wrongly.
func (o *offloading) run(calls int) (wrong float64) {
	for range calls {
		if promised, had := o.serve(o.random.IntN(10 * statedCapacity / (32 * (fineBlocks - o.system)))); promised != had {
			wrong++
		}
	}
	return wrong / float64(calls)
}

func TestTheHorizonFollowsTheTrueSizeOfACacheUpAndDown(t *testing.T) {
	for _, system := range []int{0, 16} {
		o := newOffloading(1, system)
		for _, times := range []int{1, 6, 3, 1} {
			o.engine.horizon = newHorizon(times * statedCapacity)
			o.run(3000)
			if wrong, size := o.run(2000), float64(times*statedCapacity); wrong > 0.04 || float64(o.believed) < 0.85*size || float64(o.believed) > 1.1*size {
				t.Errorf("%d shared blocks, %d times the capacity: it believes in %d tokens, and is wrong in %.3f", system, times, o.believed, wrong)
			}
		}
		if o.tokens > leastKept(statedCapacity) {
			t.Errorf("%d shared blocks: it still keeps %d tokens", system, o.tokens)
		}
	}
}

func TestAHitOnASystemPromptSaysNothingForTheOldBlocksAfterIt(t *testing.T) {
	for system := range fineBlocks {
		o := newOffloading(1, system)
		if o.run(5000); o.horizon != newHorizon(statedCapacity) {
			t.Errorf("%d shared blocks: %+v", system, o.horizon)
		}
	}
}

func TestPromptsThatReturnOnlyAfterTheyAreForgottenWidenTheHorizon(t *testing.T) {
	const prompts = 4 * statedCapacity / 1024
	o := newOffloading(6, 0)
	for i := range 5 * prompts {
		if promised, had := o.serve(i % prompts); i >= 4*prompts && (promised != fineBlocks || had != fineBlocks) {
			t.Fatalf("call %d: it promised %d blocks of %d", i, promised, had)
		}
	}
}

func TestCallsThatOverlapProveNothingByHittingEachOther(t *testing.T) {
	o := newOffloading(1, 0)
	o.run(1000)
	blocks := o.prompt(1 << 20)
	first, second := o.Probe(blocks, o.Match(blocks), Span(len(blocks))), o.Probe(blocks, o.Match(blocks), Span(len(blocks)))
	o.Learn(second, 1)
	if o.Learn(first, 0); o.horizon != newHorizon(statedCapacity) {
		t.Errorf("%+v", o.horizon)
	}
}

func TestASnapshotBringsOldBlocksThatAreNotBelievedYet(t *testing.T) {
	o := newOffloading(6, 0)
	o.run(3000)
	entries, _ := o.Since(0, 0)
	if o.Index = Restore(statedCapacity, entries); o.tokens < 5*statedCapacity || o.tokens-o.doubted > statedCapacity {
		t.Errorf("it keeps %d tokens, and doubts %d", o.tokens, o.doubted)
	}
	if o.run(100); o.believed < 5*statedCapacity {
		t.Errorf("after 100 calls it believes in %d tokens", o.believed)
	}
}
