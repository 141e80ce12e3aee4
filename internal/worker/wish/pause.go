package wish

import (
	"context"
	"net/url"
	"slices"

	"flotilla/internal/protocol"
	"flotilla/internal/worker/engine"
)

var pauseJob = job{topic: protocol.TopicPause}

// pauseRecord has the last orders on a pause and on a sleep that the engine has obeyed.
type pauseRecord struct {
	pause, sleep obeyed
	setback      setback
}

type obeyed struct {
	version int64
	inForce bool
}

func obeying(entry *protocol.WishEntry) obeyed {
	if entry == nil {
		return obeyed{}
	}
	return obeyed{entry.Version, !entry.Ended}
}

// endsOnly returns what still holds if the engine may have restarted.
func (r pauseRecord) endsOnly() (next pauseRecord) {
	if !r.pause.inForce {
		next.pause = r.pause
	}
	if !r.sleep.inForce {
		next.sleep = r.sleep
	}
	return next
}

func (s *sight) deciding(topic protocol.Topic) *protocol.WishEntry {
	return s.wish.Deciding(topic, s.workers, s.models)
}

// missedSleep reports whether the engine is wished asleep, and has not been put to sleep. Its worker then only
// keeps work from it: the others may be half awake by now, and a sleep may discard weights that nobody sends again.
func (s *sight) missedSleep() bool {
	sleep := s.deciding(protocol.TopicSleep)
	return sleep.InForce() && !s.sleep.inForce
}

func (s *sight) missedPause() bool {
	pause := s.deciding(protocol.TopicPause)
	return pause.InForce() && s.pause != obeying(pause)
}

func (s *sight) paused() protocol.Pause {
	if !s.leaving && s.steered.Pause() == "" && (s.missedSleep() || s.missedPause()) {
		return protocol.Paused
	}
	return s.steered.Pause()
}

// release wakes or resumes an engine that has missed that call.
func (f *Follower) release(s *sight) {
	sleep, pause := s.deciding(protocol.TopicSleep), s.deciding(protocol.TopicPause)
	switch {
	case f.jobs[pauseJob] != nil:
	case !sleep.InForce() && s.sleep != obeying(sleep):
		f.carryOut(s, &s.sleep, sleep, s.steered.MaySleep(), protocol.Control{Action: protocol.ActionWakeUp})
	case !pause.InForce() && s.pause != obeying(pause):
		resumes := s.steered.Pause() == protocol.Paused && (!sleep.InForce() || !s.steered.MaySleep())
		f.carryOut(s, &s.pause, pause, resumes, protocol.Control{Action: protocol.ActionResume})
	}
}

// pause pauses an engine that has missed that call. Its worker keeps work from it even if that fails.
func (f *Follower) pause(s *sight) {
	if pause := s.deciding(protocol.TopicPause); s.missedPause() && f.jobs[pauseJob] == nil {
		f.carryOut(s, &s.pause, pause, s.steered.Pause() == "",
			protocol.Control{Action: protocol.ActionPause, Options: pause.Options},
			protocol.Control{Action: protocol.ActionPause, Options: "mode=" + engine.ModeWait}) // which any engine can do
	}
}

// carryOut tries one order after another if the engine needs any, and notes the entry as obeyed.
func (f *Follower) carryOut(s *sight, had *obeyed, entry *protocol.WishEntry, needed bool, orders ...protocol.Control) {
	want := obeying(entry)
	if !needed {
		*had = want
		f.release(s) // for the other topic
		return
	}
	if !s.setback.allows(want.version, s.now) {
		return
	}
	f.begin(pauseJob, func(awaited context.Context) func() {
		var result *protocol.ControlResult
		for _, order := range orders {
			if result = f.do(&call{Control: order, awaited: awaited}); result.Outcome != protocol.ControlUnsupported {
				break
			}
		}
		return func() {
			if succeeded(result) {
				*had = want
			} else {
				s.setback.note(want.version, result.Error)
			}
		}
	})
}

func (f *Follower) steerPause(c *call) *protocol.ControlResult {
	// None of these waits for another: a resume calls off a pause that waits for requests.
	leave := f.enter(pauseJob, c.Version, func(*turn) bool { return true })
	var s *sight
	var missedSleep bool
	f.change(func() {
		s = f.look()
		// Another worker's word that this very call has ended the sleep may come before the call.
		sleep := s.deciding(protocol.TopicSleep)
		missedSleep = s.missedSleep() || sleep != nil && sleep.Ended && sleep.Version == c.Version
	})
	result, wakes := done(), c.Action == protocol.ActionWakeUp
	// SGLang does not survive a wake-up without a sleep.
	skips := wakes && missedSleep && !s.steered.MaySleep()
	if !skips {
		result = f.do(c)
	}
	f.change(func() {
		defer leave()
		switch options, _ := url.ParseQuery(c.Options); { // the router has checked them
		case !succeeded(result):
		case c.Action == protocol.ActionPause:
			s.pause = obeyed{c.Version, true}
			f.write(result, &protocol.Wish{Entries: c.Entries(protocol.WishEntry{Topic: protocol.TopicPause, Options: c.Options})})
		case c.Action == protocol.ActionSleep:
			s.sleep = obeyed{c.Version, true}
			f.write(result, &protocol.Wish{Entries: c.Entries(protocol.WishEntry{Topic: protocol.TopicSleep, Options: c.Options})})
		case skips && (!options.Has("tags") || slices.Contains(options["tags"], engine.TagCache)):
			f.write(result, &protocol.Wish{Entries: c.Releases()})
		case !wakes, !skips && s.steered.Pause() != "" && f.Control.State().Pause() == "":
			if s.pause = (obeyed{version: c.Version}); wakes {
				s.sleep = s.pause
			}
			f.write(result, &protocol.Wish{Entries: c.Releases()})
		}
	})
	return result
}
