package relay

import (
	"fmt"
	"strings"

	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
	"flotilla/internal/worker/resume"
)

// readUsage returns the usage of the chunk in hand as that of the whole answer, or "".
func (s *chunkStream) readUsage() jsonedit.Value {
	usage := s.chunk.Get("usage")
	if s.running = false; !usage.IsSet() {
		if usage != "" && !s.call.Request.WantsUsage {
			s.chunk.Delete("usage")
		}
		return ""
	}
	if s.call.continuation != nil {
		usage = s.call.continuation.Usage(usage)
	}
	if counts := engine.OpenAIUsage(usage); counts != nil {
		s.report.Usage, s.running, s.output = counts, true, counts.Completion
		s.call.progress.PromptTokens = counts.Prompt
		s.call.progress.OutputTokens = max(s.call.progress.OutputTokens, s.output)
	}
	return usage
}

// count adds a choice's tokens to the progress. A choice with output and no ids has one at least.
func (s *chunkStream) count(c *choice) {
	progress := &s.call.progress
	s.reasons = s.reasons || c.Reasoning != ""
	if c.PromptIDs.IsArray() && progress.PromptTokens == 0 {
		progress.PromptTokens = countIDs(c.PromptIDs)
	}
	switch {
	case s.running:
	case c.IDs.IsArray():
		s.output += countIDs(c.IDs)
	case c.Shows():
		s.output, s.guessed = s.output+1, true
	}
	if len(c.Calls) > 0 {
		s.callsEnd = s.output
	}
	progress.OutputTokens, progress.OutputIsGuessed = max(progress.OutputTokens, s.output), s.guessed && !s.running
}

func countIDs(ids jsonedit.Value) int {
	if len(ids) <= len("[]") {
		return 0
	}
	return strings.Count(string(ids), ",") + 1
}

// settleUsage deals with the usage of a chunk that has choices. It removes what only our asking put there.
func (s *chunkStream) settleUsage(usage jsonedit.Value, finishes bool) {
	if writer := s.out.writer; writer != nil && !writer.begun {
		first := usage
		if tokens := s.call.progress.PromptTokens; first == "" && tokens > 0 {
			first = first.With("prompt_tokens", jsonedit.Int(tokens)).With("completion_tokens", "0")
		}
		s.out.delta = resume.AppendOpeningUsage(s.out.delta, first)
		summarizes := s.call.Adapter.Traits().SummarizesReasoning
		if summarizes {
			s.out.delta = resume.AppendSummarizes(s.out.delta)
		}
		writer.begin(s.chunk.Value(), jsonedit.Value(strings.Clone(string(first))), summarizes)
	}
	if usage == "" {
		return
	}
	if finishes || len(s.open) == 0 {
		s.keepUsage(usage)
	}
	if !s.call.wantsRunningUsage || s.call.countsAsItGoes && !finishes {
		usage = ""
	}
	s.chunk.Set("usage", usage)
}

// finishMayGo reports whether the client can have the finish before the engine has sent the usage. It cannot if the
// usage adds to that chunk, if the answer has checks left, or if a cut between the two would leave the tokens unknown.
func (s *chunkStream) finishMayGo() bool {
	request := s.call.Request
	return request.WantsUsage && s.call.translation == nil && !request.Resumes && !s.call.cramped && (!request.Resumable || s.hasCounts() && !s.reasons)
}

// hasCounts reports whether the stream so far has told the exact tokens of the prompt and of the output.
func (s *chunkStream) hasCounts() bool {
	return s.call.progress.PromptTokens > 0 && (s.running || s.call.recordsIDs && !s.guessed)
}

// recordUsage adds the finished answer's tokens to the delta, for a worker that has only the usage left to send.
func (s *chunkStream) recordUsage() {
	if prompt := s.call.progress.PromptTokens; s.call.Request.Resumable && s.hasCounts() {
		usage := fmt.Sprintf(`{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}`, prompt, prompt+s.output, s.output)
		s.out.delta = resume.AppendUsage(s.out.delta, jsonedit.Value(usage))
	}
}

// keepUsage makes the final usage chunk of the chunk in hand. The router writes it, with the statistics of all attempts.
func (s *chunkStream) keepUsage(usage jsonedit.Value) {
	final := s.chunk.Clone()
	final.Set("choices", "[]")
	final.Set("usage", usage)
	s.usageChunk = final.Append(s.usageChunk[:0])
	s.report.Usage, s.ending.Usage = engine.OpenAIUsage(usage), jsonedit.Value(strings.Clone(string(usage)))
}
