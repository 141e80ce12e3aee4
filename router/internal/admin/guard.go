package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"flotilla/protocol/apierror"
)

// refuser answers a call that a guard has turned away.
type refuser func(http.ResponseWriter, *http.Request, *apierror.Error)

func refusePlainly(w http.ResponseWriter, _ *http.Request, refusal *apierror.Error) {
	writeError(w, refusal)
}

// guard lets through only the operator, and no web page that the operator happens to visit.
func guard(config Config, refuse refuser, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "DENY")
		header.Set("Cache-Control", "no-store")
		switch keyed := len(config.Keys) > 0; {
		case fromAnotherSite(r):
			refuse(w, r, apierror.New(http.StatusForbidden, "A web page may not make admin calls. Open the admin port's address directly."))
		case keyed && !hasKey(config, r):
			header.Set("WWW-Authenticate", `Basic realm="Flotilla: any user name, and the admin key as the password"`)
			refuse(w, r, apierror.New(http.StatusUnauthorized,
				`The admin key is missing or wrong. Give it as --admin-key, or send "Authorization: Bearer KEY".`))
		case !keyed && !config.Loopback:
			refuse(w, r, apierror.New(http.StatusForbidden,
				"This port is open beyond loopback, so it takes no admin calls until the router is given an --admin-key."))
		case !keyed && !isLocalName(r.Host):
			// A page can point its own name at 127.0.0.1, and is then of the same origin.
			refuse(w, r, apierror.New(http.StatusForbidden,
				"Without an --admin-key, admin calls are taken only for localhost or an address, not for %.100q.", r.Host))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// keepClientsOut is the further guard of the API port. A proxy on this machine can bring
// anyone to its loopback, so the admin key is needed wherever there is a sign of clients.
func keepClientsOut(config Config, api API, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxied := slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Real-Ip"}, func(name string) bool { return r.Header.Get(name) != "" })
		if len(config.Keys) == 0 && (api.HasKeys || proxied) {
			api.Refuse(w, r, apierror.New(http.StatusForbidden,
				"An API port that has keys, or is behind a proxy, takes admin calls only with an --admin-key. Give the router one, or call its admin port."))
			return
		}
		next.ServeHTTP(w, r)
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
