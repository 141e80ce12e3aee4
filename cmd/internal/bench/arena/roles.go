package arena

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The contestants that a comparison of roles is about.
const (
	WithoutRoles Router = flotillaPrefix + "auto"
	AnyRole      Router = flotillaPrefix + "any"
	// AnyRoleOnSlowLink has 1/slowLinkFactor of the fleet's bandwidth.
	AnyRoleOnSlowLink Router = AnyRole + "-slow-link"

	slowLinkFactor = 10
)

// Link describes how the engines of a fleet transfer prompts, at full size. It is zero if they cannot.
type Link struct {
	// Gigabits is what each engine sends in a second, and what it receives.
	Gigabits   float64       `json:"gigabits" yaml:"gigabits"`
	TokenBytes float64       `json:"token_bytes" yaml:"token_bytes"`
	Latency    time.Duration `json:"latency_ns" yaml:"latency"`
}

// Used reports whether the engines can transfer.
func (l Link) Used() bool { return l != Link{} }

// pools is a fixed split of a fleet. The first engines prefill.
type pools struct {
	router                      Router // vllmRouter or WithoutRoles
	prefill, decode             int
	prefillPolicy, decodePolicy string // vllm-router's
}

const poolsUsage = "flotilla-5p3d or vllm-router-5p3d[-PREFILL_POLICY-DECODE_POLICY]"

var poolsName = regexp.MustCompile(`^(?:flotilla|vllm-router)-([1-9]\d*)p([1-9]\d*)d(?:-(\w+)-(\w+))?$`)

// pools reads a name like those of poolsUsage.
func (r Router) pools() (p pools, ok bool) {
	parts := poolsName.FindStringSubmatch(string(r))
	if parts == nil {
		return p, false
	}
	p.prefill, _ = strconv.Atoi(parts[1]) // a number that is too large fits no fleet
	p.decode, _ = strconv.Atoi(parts[2])
	p.router, p.prefillPolicy, p.decodePolicy = vllmRouter, cmp.Or(parts[3], "cache_aware"), cmp.Or(parts[4], "cache_aware")
	if strings.HasPrefix(string(r), flotillaPrefix) {
		p.router = WithoutRoles
	}
	return p, p.router == vllmRouter || parts[3] == ""
}

// IsSplitPeer reports whether the router is another project's, at a fixed split.
func (r Router) IsSplitPeer() bool {
	p, ok := r.pools()
	return ok && p.router.IsPeer()
}

// role returns the --role of an engine's worker, or "" if the router has no roles.
func (r Router) role(engine int) string {
	switch p, fixed := r.pools(); {
	case r == AnyRole || r == AnyRoleOnSlowLink:
		return "any"
	case !fixed:
		return ""
	case engine < p.prefill:
		return "prefill"
	}
	return "decode"
}

// engineFlags tell a peer its engines, and how to choose among them.
func (r Router) engineFlags(urls []string) []string {
	p, fixed := r.pools()
	if !fixed {
		return slices.Concat([]string{"--policy", "cache_aware", "--worker-urls"}, urls)
	}
	flags := []string{"--vllm-pd-disaggregation", "--prefill-policy", p.prefillPolicy, "--decode-policy", p.decodePolicy}
	for i, url := range urls {
		flags = append(flags, "--"+r.role(i), url)
	}
	return flags
}

// program returns the contestant that runs the same program and policy without roles.
func (r Router) program() Router {
	if p, fixed := r.pools(); fixed {
		return p.router
	}
	if r.role(0) != "" {
		return WithoutRoles
	}
	return r
}
