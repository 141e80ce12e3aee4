package engine

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"flotilla/worker/sim/internal/model"
)

// sequence is a Request in progress:
//
//	waiting <-> running -> ended, and waiting -> ended by an abort
//
// A Remote one first goes waiting -> receiving -> waiting, and has its blocks from then on.
type sequence struct {
	Request
	job   *Job
	index int

	context   model.Context
	script    []model.Token // the start of the output: what is carried, or all that a task needs
	text      detokenizer
	generated int
	result    Result
	admitted  bool     // has had blocks before
	wanted    chan int // see Job.Wanted
	harm      uint64   // not 0 once it has used a block with the wrong content

	hash   uint64   // of the salt and all tokens
	hashes []uint64 // hash at the end of each full block

	// While running:
	blocks   []*block
	computed int // tokens whose KV exists, or will at the end of this step
	named    int // blocks offered for reuse
	resting  int // steps left of Limits.Rest
}

func newSequence(req Request, job *Job, index int, now time.Time) *sequence {
	s := &sequence{
		Request: req, job: job, index: index,
		context: model.NewContext(req.Prompt, req.Sampling), script: req.Carried,
		result: Result{Queued: now},
		hash:   xxhash.Sum64String(req.CacheSalt),
		hashes: make([]uint64, 0, blocksFor(len(req.Prompt))),
	}
	if req.LoRA != nil { // vLLM keys its blocks by these two, and not by what the files hold
		s.hash = xxhash.Sum64String(req.CacheSalt + "\x00" + req.LoRA.Name + "\x00" + req.LoRA.Path)
	}
	if req.Remote {
		s.wanted = make(chan int, 1)
	}
	s.text = newDetokenizer(req.Stops, req.KeepStop, s.context.Unfinished())
	if !req.Task.IsProse() {
		s.script = model.Script(req.Task, req.Prompt, req.Carried, req.Sampling, req.MaxTokens)
	}
	for i, t := range req.Prompt {
		s.chain(t, i+1)
	}
	for i, t := range req.Carried {
		s.chain(t, len(req.Prompt)+i+1)
	}
	return s
}

// content is what the blocks of the prompt hold if all is well. Unlike their names, it does not depend on the salt.
func (s *sequence) content() Content {
	hash := s.Weights
	for _, t := range s.Prompt {
		hash = model.Chain(hash, t)
	}
	return Content{Hash: hash, Blocks: blocksFor(len(s.Prompt))}
}

// spoil makes the rest of the answer another than the right one.
func (s *sequence) spoil(harm uint64) {
	if s.harm != 0 || harm == 0 {
		return
	}
	s.harm = harm
	if s.context.Seed ^= harm; s.generated == 0 && !s.Task.IsProse() {
		s.script = model.Script(s.Task, s.Prompt, s.Carried, s.context.Sampling, s.MaxTokens)
	}
}

func (s *sequence) length() int { return len(s.Prompt) + len(s.Carried) + s.decoded() }

// decoded counts the tokens that this engine has generated.
func (s *sequence) decoded() int { return max(s.generated-len(s.Carried), 0) }

func (s *sequence) ended() bool { return s.result.Finish != "" }

func (s *sequence) chain(t model.Token, length int) {
	s.hash = model.Chain(s.hash, t)
	if length%BlockSize == 0 {
		s.hashes = append(s.hashes, s.hash)
	}
}

// generate makes one token, and one more for each leading draft that is right.
func (s *sequence) generate(drafts int, now time.Time) []model.Token {
	if s.generated == 0 {
		s.result.FirstToken = now
	}
	s.result.LastToken = now
	tokens := make([]model.Token, 0, drafts+1)
	for s.generated < len(s.Carried) && !s.ended() {
		tokens = append(tokens, s.next())
	}
	for more := !s.ended(); more; {
		more = len(tokens) < drafts && s.context.Guessable()
		tokens = append(tokens, s.next())
		more = more && !s.ended()
	}
	if drafts > 0 {
		s.result.Drafted = append(s.result.Drafted, drafts)
		s.result.Accepted = append(s.result.Accepted, len(tokens)-1)
	}
	return tokens
}

func (s *sequence) next() model.Token {
	mayEnd := s.generated >= s.MinTokens
	t := model.EOS
	switch goesOn := !mayEnd || s.IgnoreEOS; {
	case s.generated < len(s.script):
		t = s.script[s.generated]
		s.context.Take(t)
	case goesOn || s.Task.IsProse():
		t = s.context.Next(!goesOn)
	}
	if s.generated++; s.decoded() > 0 {
		s.chain(t, s.length())
	}
	if t != model.EOS {
		s.result.Stop = s.text.add(t, mayEnd)
	}
	switch {
	case t == model.EOS && !s.IgnoreEOS || s.result.Stop != "":
		s.result.Finish = Stopped
	case s.generated == s.MaxTokens:
		s.result.Finish = Length
	}
	return t
}

// emit hands new tokens, their text and any result to the job's reader.
func (s *sequence) emit(tokens []model.Token) {
	out := Output{Index: s.index, Tokens: tokens, Text: s.text.take(s.ended())}
	if s.ended() {
		out.Result = &s.result
	}
	s.job.push(out)
}
