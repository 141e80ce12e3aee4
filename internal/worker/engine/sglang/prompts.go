package sglang

import (
	"context"
	"errors"
	"math"
	"regexp"
	"strconv"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/jsonedit"
	"flotilla/internal/worker/engine"
)

// leastVocabulary is a size that no vocabulary is under.
const leastVocabulary = 256

// checkPrompts refuses the prompts that SGLang passes to its model unchecked, and dies of: an empty
// one in a list, and a token id outside the vocabulary. Each engine that one was retried on would die too.
func (s *adapter) checkPrompts(ctx context.Context, request engine.Request) error {
	if request.JSON == nil || !request.Route.RunsModel() {
		return nil
	}
	fields := []string{"prompt", "text", "input_ids"}
	if request.Route.Dialect == protocol.DialectPooling {
		fields = append(fields, "input")
	}
	for _, field := range fields {
		lowest, highest := 0, 0
		note := func(value jsonedit.Value) {
			if id, isID := value.Int(); isID {
				lowest, highest = min(lowest, id), max(highest, id)
			}
		}
		for part := range request.JSON.Get(field).Elements() {
			if part.IsSet() && part.IsEmpty() {
				return engine.BadRequest(field, "A prompt in `%s` is empty. Leave it out.", field)
			}
			if !part.IsString() {
				note(part)
			}
			for id := range part.Elements() {
				note(id)
			}
		}
		if lowest < 0 {
			return engine.BadRequest(field, "Token id %d is out of vocabulary.", lowest)
		}
		if highest < leastVocabulary {
			continue
		}
		if size, err := s.vocabularySize(ctx); err != nil {
			return err
		} else if highest >= size {
			return engine.BadRequest(field, "Token id %d is out of vocabulary.", highest)
		}
	}
	return nil
}

var highestID = regexp.MustCompile(`logit_bias.*\[0, (\d+)\]`)

// vocabularySize reads the size from the refusal of an impossible logit_bias, since no route
// tells it. It is the largest there can be if the refusal does not tell either.
func (s *adapter) vocabularySize(ctx context.Context) (int, error) {
	if size := s.vocabulary.Load(); size > 0 {
		return int(size), nil
	}
	_, err := s.client.Fetch(ctx, "/generate", []byte(`{"input_ids":[0],"sampling_params":{"max_new_tokens":0,"logit_bias":{"2147483647":0}}}`))
	size := math.MaxInt32
	if refusal, answered := errors.AsType[*engine.StatusError](err); answered {
		if found := highestID.FindSubmatch(refusal.Body); found != nil {
			highest, _ := strconv.Atoi(string(found[1]))
			size = highest + 1
		} else if !engine.IsRefusal(err) {
			return size, nil // it may tell another time
		}
	} else if err != nil {
		return 0, err
	}
	s.vocabulary.Store(int64(size))
	return size, nil
}
