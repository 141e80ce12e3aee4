package launch

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/fstest"
)

func TestAPythonPackageComesAfterTheOperatorsPathAndGoesWithTheEngine(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	for inherited, want := range map[string][]string{"PYTHONPATH=": nil, "PYTHONPATH=/a:/b": {"/a", "/b"}} {
		env, remove, err := addPythonPackage([]string{inherited}, fstest.MapFS{"p/x.py": {Data: []byte("pass")}})
		path := filepath.SplitList(variables{}.with(env...)["PYTHONPATH"])
		if err != nil || len(path) == 0 || !slices.Equal(path[:len(path)-1], want) {
			t.Fatalf("%q, %v", path, err)
		}
		file := filepath.Join(path[len(path)-1], "p", "x.py")
		text, _ := os.ReadFile(file)
		remove()
		if _, err := os.Stat(file); string(text) != "pass" || err == nil {
			t.Errorf("it held %q, and afterwards: %v", text, err)
		}
	}
}
