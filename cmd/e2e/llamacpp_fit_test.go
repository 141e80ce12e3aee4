//go:build llamacpp

package e2e

import "testing"

func TestLlamaCppsOfTwoLimitsAnswerAsTheLargerUnderFit(t *testing.T) {
	r, largeAlone := startFitRouter(t), startRouter(t)
	large := startLlama(t, 768).url
	r.attach("small", startLlama(t, 512).url)
	r.attach("large", large)
	largeAlone.attach("large", large)
	expect(t, "limit", r.limit(), 768)
	checkFit(r, largeAlone, append(fitCases(),
		fitCase{"the server's own route", "/completion", completion("Once", `"n_predict":4`), isSpared},
		fitCase{"counting a message", "/v1/messages/count_tokens", chat(words(700)), serves},
	))
}
