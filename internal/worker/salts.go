package worker

import (
	"cmp"
	"sync"

	"flotilla/internal/protocol"
)

// salts notices what no router can, since each knows only its own keys: that an engine
// gets requests of different cache salts. Its zero value has seen none.
type salts struct {
	mu    sync.Mutex // guards all
	first *string    // the salt of the first request
	// several is never unset, since the engine may hold a prompt for as long as it runs.
	several bool
	routers map[string]*routerSalt
}

type routerSalt struct {
	links int     // one for each rank
	last  *string // the salt of the key of its last request, or nil
}

// note adds what the worker has seen to what the request says of other salts.
func (s *salts) note(router string, request *protocol.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.first == nil {
		s.first = new(request.CacheSalt)
	}
	if own := s.routers[router]; own != nil {
		own.last = new(request.KeySalt)
	}
	for _, other := range s.routers {
		if other.last != nil && *other.last != request.KeySalt {
			request.OtherSalts = true
		}
	}
	s.several = s.several || *s.first != request.CacheSalt
	request.SaltsInUse = request.SaltsInUse || s.several
}

// follow counts a router's key until its link ends. If it counted for longer, a key that was
// replaced would have its successor refused for good on an engine without salts.
func (s *salts) follow(router string) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.routers == nil {
		s.routers = map[string]*routerSalt{}
	}
	followed := cmp.Or(s.routers[router], &routerSalt{})
	s.routers[router] = followed
	followed.links++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if followed.links--; followed.links == 0 {
			delete(s.routers, router)
		}
	}
}
