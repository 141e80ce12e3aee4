//go:build deploy && netns && linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// dockerStage returns the instructions of a stage of the Dockerfile, each as its verb and the rest.
func dockerStage(t *testing.T, name string) (instructions [][2]string) {
	t.Helper()
	inside := false
	for line := range strings.Lines(textOf(t, deployDir+"/docker/Dockerfile")) {
		verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		if verb == "FROM" {
			inside = strings.HasSuffix(rest, " AS "+name)
		}
		if inside && verb != "" && verb != "#" {
			instructions = append(instructions, [2]string{verb, rest})
		}
	}
	if len(instructions) == 0 {
		t.Fatalf("the Dockerfile has no stage %q", name)
	}
	return instructions
}

// imageBox follows a stage of the Dockerfile, with this machine as its base image and
// the checkout, after `make static`, as the build stage's result.
func (s *site) imageBox(stage string) (b box, entrypoint []string) {
	s.t.Helper()
	b = s.box()
	for _, instruction := range dockerStage(s.t, stage) {
		switch rest, fields := instruction[1], strings.Fields(instruction[1]); instruction[0] {
		case "COPY":
			expect(s.t, "the source of a COPY", fields[0], "--from=build")
			outputOf(s.t, "install", "-D", strings.Replace(fields[1], "/src", checkoutDir, 1), b.root+fields[2])
		case "RUN":
			b.run("sh", "-c", rest)
		case "USER":
			b.user = rest
		case "ENV":
			b.env = append(b.env, fields...)
		case "ENTRYPOINT":
			entrypoint = stringsOf(gjson.Parse(rest))
		case "FROM", "CMD", "EXPOSE", "HEALTHCHECK":
		default:
			s.t.Fatalf("this test does not know %s", instruction)
		}
	}
	expect(s.t, "the user of "+stage, b.run("id", "-u"), "65532\n")
	return b, entrypoint
}

func TestPackageDockerfileBuildsWhatItCopies(t *testing.T) {
	src := t.TempDir()
	for _, instruction := range dockerStage(t, "build") {
		switch rest, fields := instruction[1], strings.Fields(instruction[1]); instruction[0] {
		case "FROM":
			release := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(textOf(t, checkoutDir+"/go.mod"))[1]
			expectIn(t, rest, "golang:"+release+"-")
		case "WORKDIR":
			expect(t, "the directory", rest, "/src")
		case "RUN":
			outputOf(t, "sh", "-c", `cd "$0" && `+rest, src)
		case "COPY":
			target := filepath.Join(src, fields[len(fields)-1])
			succeed(t, os.MkdirAll(target, 0o755))
			for _, source := range fields[:len(fields)-1] {
				source = filepath.Join(checkoutDir, source)
				outputOf(t, "sh", "-c", `if [ -f "$0" ]; then cp "$0" "$1"; else tar -cC "$0" -X "$0/.dockerignore" . | tar -xC "$1"; fi`, source, target)
			}
		default:
			t.Fatalf("this test does not know %s", instruction)
		}
	}
	expectIn(t, outputOf(t, src+"/bin/static/flotilla", "version"), headCommit(t))
	expectIn(t, textOf(t, src+"/bin/static/NOTICES"), "libzmq")
}
