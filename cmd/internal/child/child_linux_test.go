package child

import (
	"bufio"
	"io"
	"os"
	"testing"
	"time"
)

// startScript returns once the script has printed a line.
func startScript(t *testing.T, script string) (p *Process, output io.Reader) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	defer writer.Close()
	if p, err = Start([]string{"sh", "-c", script}, writer); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	_ = reader.SetDeadline(time.Now().Add(time.Minute))
	lines := bufio.NewReader(reader)
	if _, err := lines.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return p, lines
}

func TestAChildsOwnChildrenEndWithIt(t *testing.T) {
	p, output := startScript(t, "sleep 600 & echo started; wait")
	p.Kill()
	if _, err := io.Copy(io.Discard, output); err != nil {
		t.Errorf("the output is still held open: %v", err)
	}
}

func TestStopKillsOnlyAChildThatIgnoresSIGTERM(t *testing.T) {
	for _, tc := range []struct {
		trap  string
		grace time.Duration
		want  string
	}{
		{"exit 3", time.Minute, "exit status 3"},
		{"", time.Millisecond, "signal: killed"},
	} {
		p, _ := startScript(t, "trap '"+tc.trap+"' TERM; sleep 600 & echo started; wait")
		if p.Stop(tc.grace); p.Wait().String() != tc.want {
			t.Errorf("with the trap %q it ended with %s, want %s", tc.trap, p.Wait(), tc.want)
		}
	}
}
