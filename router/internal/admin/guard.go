package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"flotilla/protocol/apierror"
)

// guard lets through only the operator, and no web page that the operator happens to visit.
func guard(config Config, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "DENY")
		header.Set("Cache-Control", "no-store")
		switch keyed := len(config.Keys) > 0; {
		case fromAnotherSite(r):
			writeError(w, apierror.New(http.StatusForbidden, "A web page may not call the admin port. Open its address directly."))
		case keyed && !hasKey(config, r):
			header.Set("WWW-Authenticate", `Basic realm="Flotilla: any user name, and the admin key as the password"`)
			writeError(w, apierror.New(http.StatusUnauthorized,
				`The admin key is missing or wrong. Give it as --admin-key, or send "Authorization: Bearer KEY".`))
		case !keyed && !config.Loopback:
			writeError(w, apierror.New(http.StatusForbidden,
				"The admin port is open beyond loopback, so it serves only /metrics until the router is given an --admin-key."))
		case !keyed && !isLocalName(r.Host):
			// A page can point its own name at 127.0.0.1, and is then of the same origin.
			writeError(w, apierror.New(http.StatusForbidden,
				"Without an --admin-key the admin port answers only as localhost or by address, not as %.100q.", r.Host))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// hasKey also takes the key as a password, which is how a browser can give it. Not for
// a profile: that is a GET with an effect, and a page can hide that a GET is its own.
func hasKey(config Config, r *http.Request) bool {
	_, password, _ := r.BasicAuth()
	return config.Keys.Find(r) != nil || config.Keys.Match(password) != nil && !strings.HasPrefix(r.URL.Path, "/debug/")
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

func isLocalName(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
