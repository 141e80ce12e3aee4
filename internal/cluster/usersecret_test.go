package cluster

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const anotherUser = 54321

// newHome gives the test a home and a temporary folder of its own.
func newHome(t *testing.T) (home, temporary string) {
	home, temporary = t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", temporary)
	t.Setenv("XDG_STATE_HOME", "")
	return home, temporary
}

func mustUserSecret(t *testing.T) (key [32]byte, path string) {
	t.Helper()
	secrets, path, err := UserSecret()
	if err != nil {
		t.Error(err)
		return key, ""
	}
	return secrets.current.Load().link[0], path
}

func TestProcessesThatStartTogetherGetOneSecret(t *testing.T) {
	home, _ := newHome(t)
	var keys [16][32]byte
	var starting sync.WaitGroup
	for i := range keys {
		starting.Go(func() { keys[i], _ = mustUserSecret(t) })
	}
	starting.Wait()
	later, path := mustUserSecret(t)
	for _, key := range keys {
		if key != later {
			t.Fatal("the secrets differ")
		}
	}
	files, _ := os.ReadDir(filepath.Dir(path))
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || len(files) != 1 || path != home+"/.local/state/flotilla/secret" {
		t.Errorf("%s is %v (%v), among %v", path, info, err, files)
	}
	newHome(t)
	if other, _ := mustUserSecret(t); other == later {
		t.Error("another home has the same secret")
	}
}

func TestASecretThatOthersMayKnowIsRefused(t *testing.T) {
	for cause, spoil := range map[string]func(path string) error{
		"its mode is 640":      func(path string) error { return os.Chmod(path, 0o640) },
		"may write in it":      func(path string) error { return os.Chmod(filepath.Dir(path), 0o777) },
		"another user owns it": func(path string) error { return os.Chown(path, anotherUser, -1) },
		"there is no secret":   func(path string) error { return os.Truncate(path, 0) },
	} {
		t.Run(cause, func(t *testing.T) {
			newHome(t)
			_, path := mustUserSecret(t)
			if err := spoil(path); errors.Is(err, os.ErrPermission) {
				t.Skip("only root can give a file away")
			}
			if _, _, err := UserSecret(); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestWithoutAHomeToWriteInTheSecretIsKeptInTheTemporaryFolder(t *testing.T) {
	home, temporary := newHome(t)
	notAFolder := filepath.Join(home, ".local")
	if err := os.WriteFile(notAFolder, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	homes := []string{home, filepath.Join(home, "missing")}
	if foreign := t.TempDir(); os.Chown(foreign, anotherUser, -1) == nil {
		homes = append(homes, foreign)
	}
	for _, home := range homes {
		t.Setenv("HOME", home)
		if _, path := mustUserSecret(t); !strings.HasPrefix(path, temporary) {
			t.Errorf("with the home %s it is in %s", home, path)
		}
	}
	t.Setenv("TMPDIR", notAFolder)
	if _, _, err := UserSecret(); !errors.Is(err, ErrNoPlace) {
		t.Errorf("with no place at all: %v", err)
	}
}

func TestTheSecretOfAUserKeepsANodeOnLoopback(t *testing.T) {
	security := Security{Secrets: secured(t, oldSecret).Secrets, OfUser: true}
	wantError(t, security.Permit(Address{Bind: netip.IPv4Unspecified()}), "--cluster-secret")
}
