package vllm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"flotilla/internal/worker/engine"
)

// releasedBefore reports whether a version, such as 0.20.2+cpu, is of an earlier release than the one given
// as major.minor. A build that does not tell its release counts as new. It is for what nothing else shows.
func releasedBefore(version, release string) bool {
	var major, minor, thenMajor, thenMinor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major == 0 && minor <= 1 {
		return false // 0.1.dev is a build from a clone without tags
	}
	_, _ = fmt.Sscanf(release, "%d.%d", &thenMajor, &thenMinor)
	return major < thenMajor || major == thenMajor && minor < thenMinor
}

// flush empties the prefix cache. Older releases, such as 0.11 and 0.20, answer with a bare 200 even
// when they refuse, as they do while a request holds part of the cache. So they are asked again
// between two readings of their load, which must both be idle and alike.
func flush(ctx context.Context, c *engine.Order, path string) error {
	if err := c.Post(ctx, path, nil); err != nil {
		return err
	}
	// On 0.20, a flush that was to reset the running requests fails aloud.
	if len(c.Calls[len(c.Calls)-1].Reply) > 0 || strings.Contains(path, "reset_running_requests=true") && !isOlder(ctx, c, "0.20") {
		c.Note(engine.Flushed)
		return nil
	}
	before, err := idleProgress(ctx, c)
	if err != nil {
		return err
	}
	if err := c.Post(ctx, path, nil); err != nil {
		return err
	}
	if after, err := idleProgress(ctx, c); err != nil || after != before {
		return cmp.Or(err, errCacheInUse)
	}
	c.Note(engine.Flushed)
	return nil
}

var errCacheInUse = errors.New("the engine keeps its cache while it runs requests; let them finish, as with pause?mode=wait, and flush again")

// idleProgress returns how many tokens an idle engine has ever worked on.
func idleProgress(ctx context.Context, c *engine.Order) (float64, error) {
	found, err := engine.Scrape(ctx, c.Client, runningGauge, waitingGauge, promptCounter, outputCounter)
	switch {
	case err != nil:
		return 0, err
	case len(found) == 0:
		return 0, errors.New("this vLLM does not say whether it has emptied its cache, and under --disable-log-stats nothing else shows it")
	case found.Sum(runningGauge, waitingGauge) > 0:
		return 0, errCacheInUse
	}
	return found.Sum(promptCounter, outputCounter), nil
}

// prepareSleep keeps a release whose /sleep ignores `mode`, such as 0.11, from giving up its memory
// under running requests. It can neither abort nor keep them, so they are left to finish.
func prepareSleep(ctx context.Context, c *engine.Order) error {
	switch {
	case !isOlder(ctx, c, "0.20"):
		return nil
	case c.Mode() == engine.ModeKeep:
		return fmt.Errorf("%w: before 0.20, vLLM is not known to keep requests through a sleep; use mode=wait", engine.ErrUnsupported)
	}
	return c.AwaitIdle(ctx)
}

// isOlder asks the engine whether it is of an earlier release.
func isOlder(ctx context.Context, c *engine.Order, release string) bool {
	told, _ := engine.FetchJSON[struct{ Version string }](ctx, c.Client, "/version", nil) // the order itself will meet any failure
	return releasedBefore(told.Version, release)
}

// cacheTokens reads the size of one rank's cache from the labels of cacheConfig. Releases such as 0.11
// and 0.20 tell only the blocks, which they add up over the ranks.
func cacheTokens(labels map[string]string, ranks int) int {
	if tokens, err := strconv.Atoi(labels["kv_cache_size_tokens"]); err == nil {
		return tokens
	}
	blocks, _ := strconv.Atoi(labels["num_gpu_blocks"])
	size, _ := strconv.Atoi(labels["block_size"])
	return blocks * size / max(ranks, 1)
}
