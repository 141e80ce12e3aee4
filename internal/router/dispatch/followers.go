package dispatch

import (
	"sync"
	"time"

	"flotilla/internal/protocol"
	"flotilla/internal/protocol/link"
)

// takenUpAfter is how long a call without output must last to count as running. By then a
// worker that declines it has said so, and one that is frozen has lost its link.
const takenUpAfter = link.MaxSilence + time.Second

// followers are the draining or cordoned workers that have cut a job's calls, and wait to hear
// what becomes of them; see protocol.End.Followed. It is safe for concurrent use.
type followers struct {
	mu      sync.Mutex
	streams map[*part][]*link.Stream
}

func (f *followers) add(p *part, stream *link.Stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.streams == nil {
		f.streams = map[*part][]*link.Stream{}
	}
	f.streams[p] = append(f.streams[p], stream)
}

// release tells a part's followers that it has gone on elsewhere.
func (f *followers) release(p *part) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, stream := range f.streams[p] {
		stream.Close()
	}
	delete(f.streams, p)
}

// finish tells the remaining ones how the job has ended. Only the job knows: its parts may fail and yet start again.
func (f *followers) finish(lost bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, streams := range f.streams {
		for _, stream := range streams {
			if lost {
				_ = stream.Send(protocol.KindLost, nil) // a worker that misses it has lost its link, and counts that
			}
			stream.Close()
		}
	}
}
