//go:build deploy && netns && linux

package e2e

import (
	"strings"
	"syscall"
	"testing"
)

// fakeSrun runs two tasks. Like srun, it kills them outright on SIGTERM, and fails if one has.
const fakeSrun = `#!/bin/bash
while [[ $1 == --* ]]; do shift; done
"$@" & first=$!
"$@" & second=$!
trap 'kill -KILL $first $second; exit 143' TERM
wait $first; status=$?
wait $second && exit $status
`

func TestDeploySlurm(t *testing.T) {
	s := enterSite(t)
	if s == nil {
		return
	}
	node, _ := s.imageBox("worker") // for flotilla, a user and a home
	node.host, node.dir, node.env = s.newHost(), "/cache", append(node.env, "SLURM_JOB_ID=7")
	node.addEngine("flotilla")
	node.write("/usr/local/bin/srun", fakeSrun, 0o755)
	node.bind(deployDir+"/slurm/fleet.sh", "/fleet.sh")

	job := node.start("/fleet.sh", "vllm", "serve", "Qwen/Qwen3-8B")
	var contact []string
	await(t, func() error {
		text, _ := tryProgram(t, node.command([]string{"sh", "-c", ". ./flotilla-7.env && echo $OPENAI_BASE_URL $OPENAI_API_KEY $FLOTILLA_ADMIN_URL $FLOTILLA_ADMIN_KEY"})...)
		contact = strings.Fields(text)
		return differs("settings for clients", len(contact), 4)
	})
	expect(t, "their mode", node.run("stat", "-c", "%a", "flotilla-7.env"), "600\n")
	job.awaitReply(contact[2]+"/workers", readyWorkersAre(2), bearer(contact[3])...)
	expect(t, "the status without a key", get(t, contact[0]+"/models").status, 401)
	expectStreamOutlives(t, strings.TrimSuffix(contact[0], "/v1"), contact[1], func() { job.signal(syscall.SIGTERM) })
	expect(t, "the exit code", job.awaitExit(), 0)
	expect(t, "the keys are left", node.has("/cache/flotilla-7.env"), false)

	expect(t, "the exit code when no engine starts", node.start("/fleet.sh", "vllm", "misspelt").awaitExit(), 1)
}
