package cluster

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"flotilla/internal/placeholder"
)

var (
	comment = regexp.MustCompile(`^(#|;|//(\s|$))`) // base64 may begin with two slashes
	// commentMark starts a comment of another language, or now and then a secret in base64.
	commentMark = regexp.MustCompile(`^(//|/\*|--)`)
	// base64Like has padding, or mixes cases and digits as words do not.
	base64Like = regexp.MustCompile(`\w==?$|[a-z][A-Z].*\d[a-zA-Z]|\d[a-zA-Z].*[a-z][A-Z]`)
	// ownName starts a line that was copied from an environment file, a config file or a command.
	ownName = regexp.MustCompile(`(?i)^(export\s+|--)?(flotilla[_-])?(cluster[_-])?secrets?\s*[=:]\s*`)
	// otherName starts a line that sets something else. Base64 has = only at its end.
	otherName = regexp.MustCompile(`^(export\s|[A-Z]+(_[A-Z0-9]+)+\s*=|([A-Z]+|[a-z_-]+)\s*=[^=]|[\w-]+:(\s|$))`)
	// item is a secret in either kind of quotes or in none, and what ends it.
	item = regexp.MustCompile(`^(?:"([^"]*)"|'([^']*)'|([^,]*?))(?:\s*,\s*|\s+#.*$|$)`)
)

// splitSecrets reads secrets that are separated by commas or line ends. Whatever people
// write beside them is skipped or refused, and never taken for one: it would be a secret
// that anyone can guess.
func splitSecrets(text string) (secrets []string, err error) {
	phraseLine := 0
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n")
	for i, line := range lines {
		fault := func(err error) error {
			if len(lines) == 1 {
				return err
			}
			return fmt.Errorf("line %d: %w", i+1, err)
		}
		line = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
		if line = ownName.ReplaceAllString(line, ""); otherName.MatchString(line) {
			return nil, fault(errors.New("this looks like NAME=value or NAME: value for another setting; give only the secret, in quotes if it does begin so"))
		}
		for line != "" && !comment.MatchString(line) {
			match := item.FindStringSubmatch(line)
			secret, bare := match[1]+match[2]+match[3], match[3]
			if line = line[len(match[0]):]; secret == "" {
				continue
			}
			if err := checkSecret(secret, bare != ""); err != nil {
				return nil, fault(err)
			}
			if secrets = append(secrets, secret); strings.Contains(bare, " ") {
				phraseLine = i + 1
			}
		}
	}
	// Alone, it can only be a pass phrase.
	if phraseLine > 0 && len(secrets) > 1 {
		return nil, fmt.Errorf("line %d has spaces; start it with # if it is a comment, or put it in quotes if it is a secret", phraseLine)
	}
	return secrets, nil
}

// checkSecret is stricter with a secret that is bare, which is to say without quotes.
func checkSecret(secret string, bare bool) error {
	const quotes = "\"'`‘’“”„«»"
	if err := placeholder.Check("a secret", secret); err != nil {
		return err
	}
	words := strings.Fields(secret)
	switch {
	case strings.Contains(secret, "\t"):
		return errors.New("there is a tab inside a secret; put each on a line of its own, and # before a comment")
	case !utf8.ValidString(secret), strings.Contains(secret, "\x00"):
		return errors.New("a secret is not text in UTF-8; " + howToMakeASecret)
	case strings.ContainsFunc(secret, func(r rune) bool { return !unicode.IsPrint(r) }):
		return errors.New("a secret has an invisible character, such as a no-break or zero-width space; type it again")
	case bare && strings.Trim(secret, quotes) != secret:
		return errors.New(`a secret has a quote that is curly, not closed, or followed by more text; use a pair of " or none`)
	case bare && strings.ContainsAny(secret[:1], "[{<"), bare && strings.HasPrefix(secret, "- "):
		return errors.New("a secret begins with a bracket or a dash, as a list or a placeholder does; give only the secrets, one on each line")
	case bare && commentMark.MatchString(secret) && !base64Like.MatchString(secret):
		return errors.New("a secret begins as a comment does; start the line with # if it is one, or put it in quotes if it is a secret")
	case bare && strings.Contains(secret, ";"):
		return errors.New("a secret has a semicolon; put each on a line of its own, or in quotes if the semicolon is part of it")
	case bare && len(words) > 1 && slices.ContainsFunc(words, func(word string) bool { return len(word) >= minSecretLength }):
		return errors.New("there is a space inside a secret; put each on a line of its own, # before a comment, and a pass phrase in quotes")
	case len(secret) < minSecretLength:
		return fmt.Errorf("a secret has fewer than %d characters (a comma or a line end starts another, and # a comment); %s", minSecretLength, howToMakeASecret)
	case !strings.ContainsFunc(secret, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }):
		return errors.New("a secret has no letter or digit; start the line with # if it is a comment")
	}
	return nil
}
