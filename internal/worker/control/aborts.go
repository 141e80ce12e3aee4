package control

import "sync/atomic"

// aborts counts the calls that may end an engine's running requests.
type aborts struct {
	underWay atomic.Int64
	made     atomic.Int64 // those that have returned, but for any that the engine turned away
}

func (c *call) BeginAbort() (end func(turnedAway bool)) {
	c.aborts.underWay.Add(1)
	return func(turnedAway bool) {
		if !turnedAway {
			c.aborts.made.Add(1) // first, so that no watcher finds it in neither count
		}
		c.aborts.underWay.Add(-1)
	}
}

// WatchAborts returns a function that reports whether the engine may have been told to end its requests since.
func (c *Controller) WatchAborts() (came func() bool) {
	before := c.aborts.made.Load()
	return func() bool { return c.aborts.underWay.Load() > 0 || c.aborts.made.Load() != before }
}
