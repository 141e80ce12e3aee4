package sglang

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"flotilla/internal/worker/engine"
)

const (
	runningGauge   = "sglang:num_running_reqs"
	heldGauge      = "sglang:num_decode_deferred_kv_release_reqs"
	releaseCounter = "sglang:decode_deferred_kv_release_total"
	knockTimeout   = time.Second
)

var (
	errNoHolds = errors.New("its /metrics does not show the pages that it holds for failed transfers, without which a late one could change an answer; " +
		"start a decode server with --enable-metrics, on SGLang 1.0 or later")
	errLateWrite = errors.New("a prefill server that does not answer may have written to the request's cache")
)

// strays returns those that all ranks and all detections of a decode server share.
func (s *adapter) strays() *strays {
	type key struct{}
	kept, found := s.client.Kept().Load(key{})
	if !found {
		fresh := &strays{}
		fresh.alarm.Read = func(ctx context.Context) (int, error) {
			err := s.readHolds(ctx)
			alarms, _ := fresh.verdict()
			return alarms, err
		}
		kept, _ = s.client.Kept().LoadOrStore(key{}, fresh)
	}
	return kept.(*strays)
}

// readHolds asks for the steps before the gauge, so that this is the newer.
func (s *adapter) readHolds(ctx context.Context) error {
	settings := s.setup.Load().settings
	reading := holds{asked: time.Now(), renewal: settings.LogInterval, keepsPrefixes: !settings.LacksPrefixCache}
	loads, err := s.readLoads(ctx)
	if err != nil {
		return err
	}
	for _, rank := range loads.Ranks {
		reading.ranks = append(reading.ranks, rankUse{tokens: rank.UsedTokens, steps: int(rank.decodeSteps())})
	}
	found, err := engine.Scrape(ctx, s.client, runningGauge, heldGauge, releaseCounter)
	if err != nil {
		return err
	} else if found == nil || len(found[runningGauge]) > 0 && len(found[heldGauge]) == 0 { // a new server has set no gauge yet
		return errNoHolds
	}
	held, released := found.Sum(heldGauge), found.Sum(releaseCounter)
	found.Keep("outcome", "drained")
	reading.held, reading.reused = int(held), int(released-found.Sum(releaseCounter))
	s.strays().observe(reading, time.Now())
	return nil
}

// holdsForGood reports a decode server that is known never to reuse the pages of a transfer that may still write.
func (s serverSettings) holdsForGood() bool {
	const years = 1e8
	if len(s.States) == 0 {
		return false
	}
	seconds, _ := strconv.ParseFloat(s.States[0].Variables[holdVariable], 64)
	return seconds >= years
}

// checkHoldsShow returns why a decode server's holds cannot be followed, if they need to be.
func (s serverSettings) checkHoldsShow() error {
	switch {
	case s.holdsForGood():
		return nil
	case !s.Times:
		return errNoHolds
	case s.Machines > 1 && max(s.Ranks, s.AttentionDP) > 1:
		return fmt.Errorf("its /metrics does not show when ranks on other machines reuse the pages of a failed transfer, after which a late one could change an answer; "+
			"start it with %s=1e9 and SGLANG_EXPOSE_OWN_ENV_VARS=1", holdVariable)
	}
	return nil
}

// checkHolds is a decode server's part of Health. A prefill server's schedulers end with the process that has its bootstrap port.
func (s *adapter) checkHolds(ctx context.Context) error {
	var knocks sync.WaitGroup
	for _, hostPort := range s.strays().hostPorts() {
		knocks.Go(func() {
			asked := time.Now()
			if conn, err := (&net.Dialer{Timeout: knockTimeout}).DialContext(ctx, "tcp", hostPort); err == nil {
				_ = conn.Close()
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				s.strays().bury(hostPort, asked)
			}
		})
	}
	knocks.Wait()
	if err := s.readHolds(ctx); err != nil {
		return err
	}
	_, err := s.strays().verdict()
	return err
}

// doubtOfAnswer is for one that is about to begin. It fails while the server must not be used.
func (s *adapter) doubtOfAnswer() (engine.Doubt, error) {
	strays, mayReuse := s.strays(), !s.setup.Load().settings.holdsForGood()
	alarms, err := strays.verdict()
	return engine.Doubt{Alarm: &strays.alarm, Quiet: alarms, Holds: func() bool { return mayReuse && strays.inDoubt(alarms, time.Now()) }, Err: errLateWrite}, err
}
