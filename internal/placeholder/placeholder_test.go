package placeholder

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestWhatStandsForAValueIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{
		"${HUSH}", "${hush}", "${HUSH:-}", "${env:HUSH}", "$(HUSH)", "$(openssl rand -hex 32)", "`cat hush`",
		"$HUSH", "$HUSH_KEY2", "$hush_key", "$env:HUSH", "sk-${HUSH}", "sk-$(HUSH_KEY)-1", "${HUSH:-a",
		"{{hush}}", "{{ .Values.hush }}", "${{ secrets.HUSH }}", "%HUSH_KEY%", "<no value>", "<nil>", "<your-hush-here>",
		"null", "None", "undefined", "false", "OFF", "revoked", "[]", "{}",
	} {
		if err := Check("a key", text); err == nil || strings.Contains(strings.ToLower(err.Error()), "hush") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestRandomKeysAndHashesPass(t *testing.T) {
	keys := []string{
		"$2b$12$R9h/cIPz0gi.URNNX3kh2OPST9/PgBkqquzi.Ss7KIUgO2t0jWMUW", "$argon2id$v=19$m=65536", "$apr1$Zq1x$Yb0", "$P$B4kz9",
		"pbkdf2_sha256$600000$SALT$aGk=", "pa$$word", "$ecretPassw0rd", "k$HOME", "7x$(a)q{{", "nonesuch", "EMPTY",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 10000 {
		key := make([]byte, 24)
		for i := range key {
			key[i] = byte('!' + random.IntN('~'-'!'+1))
		}
		keys = append(keys, string(key), "$"+string(key[:11])+"7"+string(key[12:23])+"x")
	}
	for _, key := range keys {
		if err := Check("a key", key); err != nil {
			t.Errorf("%s: %v", key, err)
		}
	}
}
