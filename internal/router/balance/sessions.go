package balance

// sessionGeneration is the fewest sessions remembered, and half of the most.
const sessionGeneration = 1 << 16

// sessions maps each recent session to the id of the account that served it last.
type sessions struct{ young, old map[uint64]uint64 }

// get returns 0 for an unknown session.
func (s *sessions) get(session uint64) uint64 {
	if id, ok := s.young[session]; ok {
		return id
	}
	return s.old[session]
}

func (s *sessions) put(session, id uint64) {
	if s.young == nil || len(s.young) == sessionGeneration {
		s.young, s.old = map[uint64]uint64{}, s.young
	}
	s.young[session] = id
}
