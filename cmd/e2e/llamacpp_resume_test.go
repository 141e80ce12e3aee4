//go:build llamacpp

package e2e

import "testing"

func TestLlamaCppResumes(t *testing.T) {
	victim, survivor := startLlama(t, 256), startLlama(t, 256)
	workerKilled := killWorkerAtEveryCut(t, victim.url, survivor.url)
	engineKilled := killEngineInMidAnswer(t, victim.url, survivor.url, endlessCutCases(48)[:2], victim.kill)
	for _, tally := range []cutTally{workerKilled, engineKilled} {
		expect(t, "cuts that gave the uncut text", tally.sameText, tally.cuts)
	}
	expect(t, "at least 30 cuts", workerKilled.cuts >= 30, true)
}
