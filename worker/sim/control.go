package sim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"
)

const idleInterval = 5 * time.Millisecond

// controls serves the routes that vLLM has in its development mode, but for those
// that send weights. A pause freezes the engines as the fault `hold` does, so a new set of
// faults lets them generate again.
type controls struct {
	*Server

	mu        sync.Mutex // guards the rest
	paused    bool
	offloaded []string // the tags that are still to be woken
}

func (s *Server) addControls() {
	c := &controls{Server: s}
	maps.Copy(s.routes, map[string]route{
		"/reset_prefix_cache":    {http.MethodPost, c.serveFlush},
		"/abort_requests":        {http.MethodPost, c.serveAbort},
		"/pause":                 {http.MethodPost, c.servePause},
		"/resume":                {http.MethodPost, c.serveResume},
		"/sleep":                 {http.MethodPost, c.serveSleep},
		"/wake_up":               {http.MethodPost, c.serveWakeUp},
		"/collective_rpc":        {http.MethodPost, s.serveRPC},
		"/update_weight_version": {http.MethodPost, s.serveNewVersion},
		"/weight_info":           {http.MethodGet, s.serveWeightInfo},
		"/server_info":           {http.MethodGet, s.serveInfo},
		"/is_paused":             {http.MethodGet, c.serveState},
		"/is_sleeping":           {http.MethodGet, c.serveState},
	})
}

func (c *controls) serveFlush(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, http.StatusOK, fmt.Appendf(nil, `{"success":%t}`, c.flush(r.URL.Query().Get("reset_running_requests") == "true")))
}

func (c *controls) serveAbort(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, fmt.Appendf(nil, `{"status":"aborted","aborted":%d}`, c.abort()))
}

func (c *controls) servePause(w http.ResponseWriter, r *http.Request) {
	if !c.pause(w, r) {
		return
	}
	if r.URL.Query().Get("clear_cache") != "false" {
		c.flush(true)
	}
	writeJSON(w, http.StatusOK, []byte(`{"status":"paused"}`))
}

func (c *controls) serveResume(w http.ResponseWriter, _ *http.Request) {
	c.setPaused(false)
	writeJSON(w, http.StatusOK, []byte(`{"status":"resumed"}`))
}

func (c *controls) serveSleep(w http.ResponseWriter, r *http.Request) {
	if !c.pause(w, r) {
		return
	}
	c.expireLeases()
	c.flush(true)
	c.mu.Lock()
	c.offloaded = []string{"weights", "kv_cache"}
	c.mu.Unlock()
	writeJSON(w, http.StatusOK, []byte(`{"status":"sleeping"}`))
}

func (c *controls) serveWakeUp(w http.ResponseWriter, r *http.Request) {
	tags := r.URL.Query()["tags"]
	c.mu.Lock()
	c.offloaded = slices.DeleteFunc(c.offloaded, func(tag string) bool { return tags == nil || slices.Contains(tags, tag) })
	awake := len(c.offloaded) == 0
	c.mu.Unlock()
	status := "sleeping"
	if awake {
		c.setPaused(false)
		status = "awake"
	}
	writeJSON(w, http.StatusOK, fmt.Appendf(nil, `{"status":%q}`, status))
}

func (c *controls) serveState(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	still := c.paused || r.URL.Path == "/is_sleeping" && len(c.offloaded) > 0
	c.mu.Unlock()
	writeJSON(w, http.StatusOK, fmt.Appendf(nil, `{%q:%t}`, r.URL.Path[1:], still))
}

// pause deals with the running requests as the call's mode says, and reports whether to go on.
func (c *controls) pause(w http.ResponseWriter, r *http.Request) bool {
	switch cmp.Or(r.URL.Query().Get("mode"), "abort") {
	case "abort":
		c.abort()
	case "wait":
		for c.busy() {
			select {
			case <-r.Context().Done():
				return false
			case <-time.After(idleInterval):
			}
		}
	case "keep":
	default:
		writeError(w, c.frontend.Failure(http.StatusBadRequest, "mode must be abort, wait or keep."))
		return false
	}
	c.setPaused(true)
	return true
}

func (c *controls) setPaused(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = paused
	faults, _ := c.faults.current()
	for _, rank := range c.ranks {
		rank.Freeze(paused || faults.Hold)
	}
}

func (c *controls) busy() bool {
	for _, rank := range c.ranks {
		if stats := rank.Stats(); stats.Running+stats.Waiting > 0 {
			return true
		}
	}
	return false
}

func (c *controls) abort() (count int) {
	for _, rank := range c.ranks {
		count += rank.AbortAll()
	}
	return count
}

func (c *controls) flush(forced bool) bool {
	done := true
	for _, rank := range c.ranks {
		done = rank.Flush(forced) && done
	}
	return done
}
