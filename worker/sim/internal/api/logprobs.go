package api

import (
	"flotilla/worker/sim/internal/engine"
	"flotilla/worker/sim/internal/model"
)

const maxCandidates = 20

// logprobs has an entry in each list for each token of a completion.
type logprobs struct {
	Offsets []int                `json:"text_offset"`
	Chosen  []float64            `json:"token_logprobs"`
	Tokens  []string             `json:"tokens"`
	Top     []map[string]float64 `json:"top_logprobs"`
}

func logprobsOf(request engine.Request, output []model.Token, candidates int) *logprobs {
	l, context, offset := &logprobs{}, model.NewContext(request.Prompt, request.Sampling), 0
	for _, token := range output {
		ranked, top := context.Rank(token, candidates), map[string]float64{}
		for _, candidate := range ranked {
			top[model.Decode([]model.Token{candidate.Token})] = candidate.LogProb
		}
		text := model.Decode([]model.Token{token})
		l.Offsets, l.Chosen, l.Tokens, l.Top = append(l.Offsets, offset), append(l.Chosen, ranked[0].LogProb), append(l.Tokens, text), append(l.Top, top)
		offset += len([]rune(text))
		context.Take(token)
	}
	return l
}
