package admin

import (
	"net/http"
	"net/url"
	"strings"

	"flotilla/internal/protocol/apierror"
	"flotilla/internal/router/access"
)

// guard says who may make admin calls on one port: only the operator, and no web page
// that the operator happens to visit.
type guard struct {
	keys access.Keys
	// loopback says that only this machine reaches the port. Without keys it has to.
	loopback bool
}

// check returns why the caller may not enter, or nil.
func (g guard) check(w http.ResponseWriter, r *http.Request) *apierror.Error {
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Cache-Control", "no-store")
	switch keyed := len(g.keys) > 0; {
	case fromAnotherSite(r):
		return apierror.New(http.StatusForbidden, "A web page may not make admin calls. Open the admin port's address directly.")
	case keyed && !g.hasKey(r):
		header.Set("WWW-Authenticate", `Basic realm="Flotilla: any user name, and the admin key as the password"`)
		return apierror.New(http.StatusUnauthorized, `The admin key is missing or wrong. Give it as --admin-key, or send "Authorization: Bearer KEY".`)
	case !keyed && !g.loopback:
		return apierror.New(http.StatusForbidden, "This port is open beyond loopback, so it takes no admin calls until the router is given an --admin-key.")
	case !keyed && !access.IsLocalName(r.Host):
		// A page can point its own name at 127.0.0.1, and is then of the same origin.
		return apierror.New(http.StatusForbidden, "Without an --admin-key, admin calls are taken only for localhost or an address, not for %.100q.", r.Host)
	case !keyed:
		return checkLocalCaller(r)
	}
	return nil
}

// hasKey also takes the key as a password, which is how a browser can give it. Not for
// a profile: that is a GET with an effect, and a page can hide that a GET is its own.
func (g guard) hasKey(r *http.Request) bool {
	_, password, _ := r.BasicAuth()
	return g.keys.Find(r) != nil || g.keys.Match(password) != nil && !strings.HasPrefix(r.URL.Path, "/debug/")
}

// fromAnotherSite reports whether a browser makes the call for a page that is not
// ours. Following a link to the front page is the one such call that does nothing.
func fromAnotherSite(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		// Browsers leave that header out on plain HTTP beyond loopback.
		for _, name := range []string{"Origin", "Referer"} {
			if value := r.Header.Get(name); value != "" {
				page, err := url.Parse(value)
				return (err != nil || page.Host != r.Host) && !isFrontPage(r)
			}
		}
		return false
	}
	return !isFrontPage(r)
}

func isFrontPage(r *http.Request) bool { return r.Method == http.MethodGet && r.URL.Path == "/" }
