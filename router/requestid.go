package router

import "net/http"

// takeRequestID makes the first of these headers that a request has its X-Request-Id.
func takeRequestID(headers []string, next http.Handler) http.Handler {
	if len(headers) == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range headers {
			if id := r.Header.Get(name); id != "" {
				r = r.Clone(r.Context())
				r.Header.Set("X-Request-Id", id)
				break
			}
		}
		next.ServeHTTP(w, r)
	})
}
