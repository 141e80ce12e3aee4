package cluster

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"
)

const (
	oldSecret = "the old secret of this fleet"
	newSecret = "the new secret of this fleet"
)

func secured(t *testing.T, secrets ...string) Security {
	t.Helper()
	parsed, err := ParseSecrets(strings.Join(secrets, "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return Security{Secrets: parsed}
}

func TestSecretsAreReadAsPeopleWriteThem(t *testing.T) {
	want := secured(t, oldSecret, newSecret).Secrets.current.Load()
	if all := slices.Concat(want.gossip, want.link); len(all) != 4 || all[0] == all[1] || all[0] == all[2] {
		t.Errorf("secrets and purposes share keys: %x", all)
	}
	for _, text := range []string{
		oldSecret + "," + newSecret,
		"\ufeff" + oldSecret + " \r\n\r\n\t" + newSecret + "\r\n",
		oldSecret + "\n" + newSecret + "\n" + oldSecret,
	} {
		if got := secured(t, text).LinkKeys()(); !slices.Equal(got, want.link) {
			t.Errorf("%q gives other keys", text)
		}
	}
	for _, text := range []string{"", " \n,", "hunter2", oldSecret + "\nhunter2"} {
		_, err := ParseSecrets(text)
		if wantError(t, err, "openssl rand"); err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes the secret: %v", err)
		}
	}
	var many []string
	for i := range maxSecrets + 1 {
		many = append(many, oldSecret+strings.Repeat("!", i))
	}
	_, err := ParseSecrets(strings.Join(many, ","))
	wantError(t, err, "more than")
}

func TestTheSecretFileIsFollowedAndABadOneIgnored(t *testing.T) {
	var logs logBuffer
	security := secured(t, oldSecret)
	file := &secretFile{path: filepath.Join(t.TempDir(), "secret"), secrets: security.Secrets, log: logs.logger()}
	write := func(text string) {
		if err := os.WriteFile(file.path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	after := func(polls, warnings int, secrets ...string) {
		t.Helper()
		for range polls {
			file.poll()
		}
		if !slices.Equal(security.LinkKeys()(), secured(t, secrets...).LinkKeys()()) || strings.Count(logs.String(), "WARN") != warnings {
			t.Fatalf("want %q and %d warnings; the log is:\n%s", secrets, warnings, &logs)
		}
	}
	after(5, 1, oldSecret) // missing
	for i, bad := range []string{"", "hunter2", strings.Repeat("x", maxSecretFile+1)} {
		write(bad)
		after(5, 2+i, oldSecret)
	}
	write(newSecret[:20]) // caught half written
	after(1, 4, oldSecret)
	write(newSecret + "\n" + oldSecret)
	after(2, 4, newSecret, oldSecret)
	if log := logs.String(); strings.Contains(log, "hunter2") || strings.Contains(log, "secret of") {
		t.Errorf("the log quotes the file:\n%s", log)
	}
}

func TestTheKeyringHoldsJustTheCurrentKeysAndLeavesReadersAlone(t *testing.T) {
	ring := &memberlist.Keyring{}
	for _, names := range []string{"a", "ab", "ba", "bacd", "bd", "xy"} {
		var keys [][32]byte
		for _, name := range []byte(names) {
			keys = append(keys, [32]byte{name})
		}
		held := ring.GetKeys()
		before := bytes.Join(held, nil)
		install(ring, keys)
		var got []byte
		for _, key := range ring.GetKeys() {
			got = append(got, key[0])
		}
		if string(got) != names || !bytes.Equal(bytes.Join(held, nil), before) {
			t.Errorf("installing %s gave %s, or changed a reader's keys", names, got)
		}
	}
}
