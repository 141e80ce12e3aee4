//go:build vllm || llamacpp

package e2e

import "testing"

// cutWithSettings cuts a chat with each of the settings three times. Its streams must have the uncut
// answer if the setting maps to true, and otherwise end with an error.
func cutWithSettings(t *testing.T, victimURL, survivorURL string, settings map[string]bool) {
	t.Helper()
	cases := map[bool][]cutCase{}
	for fields, resumes := range settings {
		cases[resumes] = append(cases[resumes], cutCase{chatPath, chat(travel, `"max_tokens":24`, withUsage, fields), 8, 10})
	}
	for resumes, cases := range cases {
		tally := killWorkerAtEveryCut(t, victimURL, survivorURL, cases)
		expect(t, "cuts", tally.cuts, 3*len(cases))
		if resumes {
			expect(t, "cuts that gave the uncut text", tally.sameText, tally.cuts)
		} else {
			expect(t, "cuts that ended with an error", tally.refused, tally.cuts)
		}
	}
}
