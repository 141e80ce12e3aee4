package cluster

import (
	"bytes"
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
	parsed, err := ParseSecrets(secrets...)
	if err != nil {
		t.Fatal(err)
	}
	return Security{Secrets: parsed}
}

func TestEachSecretAndPurposeHasItsOwnKey(t *testing.T) {
	keys := secured(t, oldSecret, newSecret, oldSecret).Secrets.current.Load()
	if all := slices.Concat(keys.gossip, keys.link); len(all) != 4 || all[0] == all[1] || all[0] == all[2] {
		t.Errorf("secrets and purposes share keys: %x", all)
	}
}

func TestSecretsAreReadAsPeopleWriteThem(t *testing.T) {
	const a, b = "//3f1c9a7e+5b2d#4c68a0e1==", "8D2B6F0A4C1E9735B7D2="
	for _, form := range []string{
		"@a,@b", "@a , @b,\n", "\ufeff@a \r\n\r\n\t@b\t\r\n", "@a\r@b\r", "\u00a0@a\u00a0\n@b",
		"# the secret of the production fleet\n@a\n  #rotated-on-the-first-of-may, by ops\n@b",
		"; the secret of the fleet\n// the secret of the fleet\n@a\n@b", "# caf\xe9\n@a\n@b",
		"@a # the new one, since May\n@b\t# the old one", `"@a"` + "\n'@b' # old", `"@a", "@b"`,
		"FLOTILLA_CLUSTER_SECRET=@a,@b", "export FLOTILLA_CLUSTER_SECRET='@a'\ncluster-secret: @b", "secret = @a\n--cluster-secret=@b",
	} {
		got, err := splitSecrets(strings.NewReplacer("@a", a, "@b", b).Replace(form))
		if err != nil || !slices.Equal(got, []string{a, b}) {
			t.Errorf("%q gives %q, %v", form, got, err)
		}
	}
	for text, want := range map[string]string{
		"# a pass phrase\n" + oldSecret + "\n": oldSecret,
		"//q7Zk0vB+x2LmW9aTc4Ye1R":             "//q7Zk0vB+x2LmW9aTc4Ye1R",
		"--q7Zk0vB_x2LmW9aTc4Ye1R":             "--q7Zk0vB_x2LmW9aTc4Ye1R",
		`"//production-fleet"`:                 "//production-fleet",
		"$2b$12$R9h/cIPz0gi.URNN":              "$2b$12$R9h/cIPz0gi.URNN",
		`"#has, all; of = these"`:              "#has, all; of = these",
	} {
		if got, err := splitSecrets(text); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
}

func TestWhatIsNotASecretIsRefusedByItsCause(t *testing.T) {
	const secret = "hush3f1c9a7e5b2d4c68a0e1"
	for form, cause := range map[string]string{
		"":                                "no secret",
		" \n,":                            "no secret",
		`""`:                              "no secret",
		"# a comment that is long enough": "only comments",
		"FLOTILLA_CLUSTER_SECRET=\n":      "no secret",
		"hush":                            "fewer than 16",
		"@\nhush":                         "line 2: a secret has fewer than 16",
		"The secret of the fleet\n@":      "line 1 has spaces",
		"====================\n@":         "line 1: a secret has no letter",
		"FLOTILLA_HOST=0.0.0.0\n@":        "line 1: this looks like NAME=value",
		"@\nFLOTILLA_API_KEY=":            "line 2: this looks like NAME=value",
		"production-secrets:\n  @":        "line 1: this looks like NAME=value",
		"@\t@":                            "tab",
		"@ @":                             "space",
		"@ (old)":                         "space",
		"@;@":                             "semicolon",
		`"@`:                              "quote",
		`"@"x`:                            "quote",
		"“@”":                             "curly",
		`["@"]`:                           "bracket",
		"<put-the-secret-here>":           "placeholder",
		"${FLOTILLA_CLUSTER_SECRET}\n":    "placeholder",
		"@\n\"$FLOTILLA_OLD_SECRET\"":     "line 2: a secret is a placeholder",
		"secret=$(openssl rand -hex 32)":  "placeholder",
		"//production-fleet-secret\n@":    "line 1: a secret begins as a comment",
		"//ProductionFleet2027\n@":        "line 1: a secret begins as a comment",
		"@\n--production-fleet":           "line 2: a secret begins as a comment",
		"@\n//@":                          "line 2: a secret begins as a comment",
		"- @":                             "dash",
		"@\u200b":                         "invisible",
		"@\xff":                           "UTF-8",
		"h\x00u\x00s\x00h\x00":            "UTF-8",
	} {
		_, err := ParseSecrets(strings.ReplaceAll(form, "@", secret))
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gives %v, want %q", form, err, cause)
		}
	}
	var many []string
	for i := range maxSecrets + 1 {
		many = append(many, secret+strings.Repeat("!", i))
	}
	_, err := ParseSecrets(strings.Join(many, ","))
	wantError(t, err, "more than")
}

func FuzzSecretsAreNeverShort(f *testing.F) {
	f.Add("# a\n\"0123456789abcdef\" , 'x\nsecret: 0123456789abcdef0 # b")
	f.Fuzz(func(t *testing.T, text string) {
		secrets, _ := splitSecrets(text)
		if slices.ContainsFunc(secrets, func(secret string) bool { return len(secret) < minSecretLength }) {
			t.Errorf("%q gives %q", text, secrets)
		}
	})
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
