package reload

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileThatIsStillBeingWrittenIsNotTaken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("old")
	files, err := Open(func(contents [][]byte) (*string, error) { return new(string(contents[0])), nil }, path)
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ written, want string }{{"n", "old"}, {"new", "old"}, {"new", "new"}} {
		write(step.written)
		if _, err := files.refresh(); err != nil || *files.Current() != step.want {
			t.Errorf("after %q: %q, %v", step.written, *files.Current(), err)
		}
	}
}
