package checkpoint

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// formats are the endings of files of weights, in the order in which engines prefer them.
var formats = []string{".safetensors", ".gguf", ".bin", ".pt"}

// configs decide, beside the weights, what a model computes.
var configs = []string{"config.json", "adapter_config.json"}

// shard matches the end of the name of one part of a GGUF model.
var shard = regexp.MustCompile(`-\d{5}(-of-\d{5}\.gguf)$`)

type file struct {
	path string
	info fs.FileInfo
}

// listFiles returns the files of the model at a path, weights first. It fails with fs.ErrNotExist if there are none.
func listFiles(path string) ([]file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// Paths are not cleaned, since ".." means something else after a link.
	folder, name := filepath.Split(path)
	if info.IsDir() {
		folder = path + "/"
	}
	names := []string{name}
	if info.IsDir() || shard.MatchString(name) {
		entries, err := os.ReadDir(folder)
		if err != nil {
			return nil, err
		}
		if info.IsDir() {
			names = weightsAmong(entries)
		} else {
			names = namesWhere(entries, func(other string) bool {
				return shard.ReplaceAllString(other, "$1") == shard.ReplaceAllString(name, "$1")
			})
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("weights in %s: %w", path, fs.ErrNotExist)
	}
	files := make([]file, len(names))
	for i, name := range names {
		files[i].path = folder + name
		if files[i].info, err = os.Stat(files[i].path); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func weightsAmong(entries []os.DirEntry) []string {
	for _, format := range formats {
		if names := namesWhere(entries, func(name string) bool { return strings.HasSuffix(name, format) }); names != nil {
			return append(names, namesWhere(entries, func(name string) bool { return slices.Contains(configs, name) })...)
		}
	}
	return nil
}

func namesWhere(entries []os.DirEntry, wanted func(name string) bool) (names []string) {
	for _, entry := range entries {
		if !entry.IsDir() && wanted(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// lastChange is when any of the files, or a link that stands for one, last changed. That is
// the inode's time, since a copy may keep the time of modification.
func lastChange(files []file) (last time.Time) {
	for _, f := range files {
		for _, look := range []func(string, *unix.Stat_t) error{unix.Stat, unix.Lstat} {
			var stat unix.Stat_t
			if look(f.path, &stat) != nil {
				return time.Now()
			}
			if changed := time.Unix(stat.Ctim.Unix()); changed.After(last) {
				last = changed
			}
		}
	}
	return last
}

// wasSwapped reports whether a link or a folder on the way from base to path was put in its place after a time.
func wasSwapped(base, path string, since time.Time) bool {
	for part := range strings.SplitSeq(path, "/") {
		if base += "/" + part; part == "" || part == "." {
			continue
		}
		var stat unix.Stat_t
		if unix.Lstat(base, &stat) != nil {
			return true
		}
		// A new entry sets both times of a folder, and moving the folder only one.
		gainedEntry := stat.Mode&unix.S_IFMT == unix.S_IFDIR && stat.Ctim == stat.Mtim
		if time.Unix(stat.Ctim.Unix()).After(since) && !gainedEntry {
			return true
		}
	}
	return false
}
