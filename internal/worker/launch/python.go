package launch

import (
	"io/fs"
	"os"
	"strings"
)

// addPythonPackage writes the engine's package for one life, where only the worker's user can change it,
// and returns the environment with it on the path. After an error that is as it was.
func addPythonPackage(env []string, files fs.FS) (_ []string, remove func(), err error) {
	if files == nil {
		return env, func() {}, nil
	}
	dir, err := os.MkdirTemp("", "flotilla-plugin-*")
	if err != nil {
		return env, func() {}, err
	}
	remove = func() { _ = os.RemoveAll(dir) }
	if err := os.CopyFS(dir, files); err != nil {
		return env, remove, err
	}
	path := strings.TrimPrefix(variables{}.with(env...)["PYTHONPATH"]+string(os.PathListSeparator)+dir, string(os.PathListSeparator))
	return append(env, "PYTHONPATH="+path), remove, nil
}
