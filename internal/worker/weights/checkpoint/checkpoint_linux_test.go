package checkpoint

import (
	"cmp"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"flotilla/internal/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write makes a file of 8 MiB, of which the second has this letter and all others are alike.
func write(t *testing.T, path, letter string) string {
	t.Helper()
	const mebibyte = 1 << 20
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(strings.Repeat(".", mebibyte)+strings.Repeat(letter, mebibyte)+strings.Repeat(".", 6*mebibyte)), 0o600))
	return path
}

// serve starts a process in a folder with these arguments, which stands for an engine.
func serve(t *testing.T, folder string, environment []string, args ...string) {
	t.Helper()
	engine := exec.Command("sh", append([]string{"-c", "echo; read line", "engine"}, args...)...)
	engine.Dir, engine.Env = folder, environment
	input, err := engine.StdinPipe()
	check(t, err)
	output, err := engine.StdoutPipe()
	check(t, err)
	check(t, engine.Start())
	t.Cleanup(func() { _, _ = input.Close(), engine.Wait() })
	_, err = output.Read(make([]byte, 1))
	check(t, err)
}

// loadedNow is the query for a model that an engine is just about to load.
func loadedNow(source string) Query {
	return Query{Engine: source, Source: source, LoadedAfter: time.Now()}
}

// awaitLaterStamps returns once a change to a file counts as later than the call, by the kernel's coarse clock.
func awaitLaterStamps(t *testing.T) {
	now, path := time.Now(), filepath.Join(t.TempDir(), "clock")
	for stamp := now; !stamp.After(now); stamp = lastChange([]file{{path: path}}) {
		check(t, os.WriteFile(path, []byte("."), 0o600))
	}
}

func identify(t *testing.T, query Query) protocol.Checkpoint {
	t.Helper()
	found, err := Identify(t.Context(), query)
	check(t, err)
	return found
}

func expectUnknown(t *testing.T, query Query, reason string) {
	t.Helper()
	if found, err := Identify(t.Context(), query); found.Known() || err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v and %v, want an error that says %q", found, err, reason)
	}
}

func TestACheckpointIsKnownByItsContent(t *testing.T) {
	// Each letter stands for the content of a file.
	of := func(source string, files ...string) protocol.Checkpoint {
		folder := t.TempDir()
		for i := 0; i < len(files); i += 2 {
			write(t, filepath.Join(folder, files[i]), files[i+1])
		}
		source = filepath.Join(folder, source)
		serve(t, "/", nil, "--model="+source)
		return identify(t, loadedNow(source))
	}
	folder := of(".", "1.safetensors", "a", "2.safetensors", "b", "config.json", "c")
	shards := of("m-00001-of-00002.gguf", "m-00001-of-00002.gguf", "a", "m-00002-of-00002.gguf", "b")
	for name, c := range map[string]struct {
		a, b  protocol.Checkpoint
		equal bool
	}{
		"other names and further files": {folder, of(".", "x.safetensors", "a", "y.safetensors", "b", "config.json", "c", "optimizer.pt", "d"), true},
		"another last file":             {folder, of(".", "1.safetensors", "a", "2.safetensors", "z", "config.json", "c"), false},
		"another config":                {folder, of(".", "1.safetensors", "a", "2.safetensors", "b", "config.json", "z"), false},
		"a further model beside it":     {shards, of("n-00001-of-00002.gguf", "n-00001-of-00002.gguf", "a", "n-00002-of-00002.gguf", "b", "o.gguf", "z"), true},
		"another last shard":            {shards, of("m-00001-of-00002.gguf", "m-00001-of-00002.gguf", "a", "m-00002-of-00002.gguf", "z"), false},
	} {
		if c.a.Kind != c.b.Kind || (c.a == c.b) != c.equal {
			t.Errorf("%s: %v and %v", name, c.a, c.b)
		}
	}
	if folder.Kind == shards.Kind {
		t.Errorf("two formats are both %q", folder.Kind)
	}
}

func TestFilesThatWereReplacedAfterLoadingSayNothing(t *testing.T) {
	for name, replace := range map[string]func(folder string) error{
		"written over": func(folder string) error {
			return os.Chtimes(write(t, folder+"/old/model/w.safetensors", "b"), time.Unix(1, 0), time.Unix(1, 0))
		},
		"moved in": func(folder string) error {
			return os.Rename(folder+"/new/model/w.safetensors", folder+"/old/model/w.safetensors")
		},
		"its folder moved in": func(folder string) error {
			return cmp.Or(os.Rename(folder+"/old/model", folder+"/gone"), os.Rename(folder+"/new/model", folder+"/old/model"))
		},
		"a link turned": func(folder string) error {
			return cmp.Or(os.Remove(folder+"/current"), os.Symlink("new", folder+"/current"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			write(t, folder+"/old/model/w.safetensors", "a")
			write(t, folder+"/new/model/w.safetensors", "b")
			check(t, os.Symlink("old", folder+"/current"))
			query := loadedNow(folder + "/current/model")
			serve(t, "/", nil, query.Source)
			awaitLaterStamps(t)
			write(t, folder+"/old/model/log", "a") // which changes nothing
			identify(t, query)
			check(t, replace(folder))
			expectUnknown(t, query, "has changed")
		})
	}
}

func TestAFileThatIsNewerThanItsEngineSaysNothing(t *testing.T) {
	source := filepath.Join(t.TempDir(), "m.gguf")
	serve(t, "/", nil, source)
	awaitLaterStamps(t)
	expectUnknown(t, Query{Engine: write(t, source, "a"), Source: source}, "has changed")
}

func TestAPathIsReadAsTheEngineWouldReadIt(t *testing.T) {
	name, first, second := rand.Text()+".gguf", t.TempDir(), t.TempDir()
	write(t, filepath.Join(first, name), "a")
	write(t, filepath.Join(second, name), "b")
	expectUnknown(t, loadedNow(filepath.Join(first, name)), "sees no process")
	serve(t, t.TempDir(), nil, name) // such as a script that has yet to change its folder
	serve(t, first, nil, name)
	identify(t, loadedNow(name))
	serve(t, second, nil, name)
	expectUnknown(t, loadedNow(name), "several checkpoints")
}

func TestAModelOfTheHubIsFoundInTheEnginesCache(t *testing.T) {
	for variable, cache := range map[string]string{"HOME": "/.cache/huggingface/hub", "XDG_CACHE_HOME": "/huggingface/hub", "HF_HOME": "/hub", "HF_HUB_CACHE": ""} {
		folder, name := t.TempDir(), rand.Text()
		snapshot := func(digit string) string {
			return folder + cache + "/models--org--" + name + "/snapshots/" + strings.Repeat(digit, 40)
		}
		query := Query{Engine: "org/" + name, Source: "org/" + name, WatchedSince: time.Now()}
		serve(t, "/", []string{variable + "=" + folder}, query.Engine)
		awaitLaterStamps(t)
		write(t, snapshot("1")+"/w.safetensors", "a")
		write(t, snapshot("2")+"/w.safetensors", "a")
		write(t, snapshot("3")+"/tokenizer.json", "z")
		if byName, byPath := identify(t, query), identify(t, Query{Source: snapshot("1")}); byName != byPath {
			t.Errorf("with %s it is %v by its name and %v by its path", variable, byName, byPath)
		}
		expectUnknown(t, Query{Engine: query.Engine, Source: query.Source, WatchedSince: time.Now()}, "downloaded after")
		write(t, snapshot("4")+"/w.safetensors", "b")
		expectUnknown(t, query, "several checkpoints")
	}
}

func TestASnapshotThatCannotBeReadIsKnownByItsCommit(t *testing.T) {
	at := func(cache, digit string) protocol.Checkpoint {
		return identify(t, Query{Source: t.TempDir() + cache + "/models--org--m/snapshots/" + strings.Repeat(digit, 40) + "/m.gguf"})
	}
	if first := at("/a", "1"); first != at("/b", "1") || first == at("/a", "2") {
		t.Errorf("got %v, %v and %v", first, at("/b", "1"), at("/a", "2"))
	}
}
