package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// ErrNoPlace says that the user has no folder in which a secret can be kept.
var ErrNoPlace = errors.New("there is no folder in which to keep a secret for this user")

// UserSecret returns the secret that the processes of this user share on this machine,
// and its file. The first to ask makes it.
func UserSecret() (secrets *Secrets, path string, err error) {
	var failures []error
	for _, folder := range secretFolders() {
		path = filepath.Join(folder, "secret")
		if err := makeSecret(path); err != nil {
			failures = append(failures, err)
			continue
		}
		// A file that is not safe is an error: trying elsewhere would split the user's fleet.
		if secrets, err = readOwnSecret(path); err != nil {
			return nil, "", fmt.Errorf("%s, the cluster secret of this user: %w", path, err)
		}
		return secrets, path, nil
	}
	return nil, "", fmt.Errorf("%w: %w", ErrNoPlace, failures[0])
}

// secretFolders lists the places for the secret, best first. The last is for services
// and containers that have no home to write in.
func secretFolders() (folders []string) {
	home := os.Getenv("HOME")
	if account, err := user.Current(); home == "" && err == nil {
		home = account.HomeDir
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		folders = append(folders, filepath.Join(state, "flotilla"))
	} else if info, err := os.Stat(home); err == nil && isOwn(info) { // sudo may pass on another user's
		folders = append(folders, filepath.Join(home, ".local", "state", "flotilla"))
	}
	return append(folders, filepath.Join(os.TempDir(), "flotilla-"+strconv.Itoa(os.Geteuid())))
}

// makeSecret leaves a file that is there as it is. Of processes that start together one
// wins, and none sees a file that is half written.
func makeSecret(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "draft") // with mode 600
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = fmt.Fprintln(draft, rand.Text()+rand.Text())
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func readOwnSecret(path string) (*Secrets, error) {
	const otherwise = "or give --cluster-secret-file"
	switch folder, err := os.Lstat(filepath.Dir(path)); {
	case err != nil:
		return nil, err
	case !folder.IsDir() || !isOwn(folder) || folder.Mode().Perm()&0o022 != 0:
		return nil, errors.New("its folder is a link, or another user owns it or may write in it; remove the folder, " + otherwise)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	switch info, err := file.Stat(); {
	case err != nil:
		return nil, err
	case !isOwn(info):
		return nil, errors.New("another user owns it; remove it to have a new one made, " + otherwise)
	case info.Mode().Perm()&0o077 != 0:
		return nil, fmt.Errorf("its mode is %o, so other users may know it; remove it to have a new one made, %s", info.Mode().Perm(), otherwise)
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	return ParseSecrets(string(text))
}

func isOwn(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }
