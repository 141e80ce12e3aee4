package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// writeKeyFile writes the engine's key for one life, where only the worker's user can read it.
// It returns the flags that name the file, which are none for an engine that needs no such file.
func (p *Plan) writeKeyFile() (flags []string, remove func(), err error) {
	if p.setup.KeyFile == nil {
		return nil, func() {}, nil
	}
	file, err := os.CreateTemp("", p.setup.KeyFile.Pattern)
	if err != nil {
		return nil, nil, fmt.Errorf("write the engine's API key: %w; set TMPDIR to a folder that can be written", err)
	}
	remove = func() { _ = os.Remove(file.Name()) }
	_, err = file.Write(p.setup.KeyFile.Text(p.APIKey()))
	if err = errors.Join(err, file.Close()); err != nil {
		remove()
		return nil, nil, fmt.Errorf("write the engine's API key: %w", err)
	}
	return []string{p.setup.KeyFile.Flag, file.Name()}, remove, nil
}

// plainWord matches a word that may come before an engine without changing its user or the files that it sees.
var plainWord = regexp.MustCompile(`^(env|nice|nohup|numactl|taskset|uv|uvx|run|python[\d.]*|sh|bash|dash|zsh|-.*|[\d,-]+)$`)

// mayConfine reports whether the words before a program may start it in a container, say.
func mayConfine(words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		return !assignment.MatchString(word) && !plainWord.MatchString(filepath.Base(word))
	})
}
