package adminclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
)

// Status is what a table shows of GET /status. Times are Unix seconds, and nil is unknown.
type Status struct {
	// JSON is the whole document, as it came.
	JSON []byte `json:"-"`

	Time      float64 `json:"time"`
	StartTime float64 `json:"start_time"`
	API       string  `json:"api_url"`
	Join      struct {
		Command string `json:"command"`
	} `json:"join"`
	Models []struct {
		ID           string  `json:"id"`
		MaxModelLen  int     `json:"max_model_len"`
		LimitedBy    *string `json:"limited_by"`
		Workers      int     `json:"workers"`
		ReadyWorkers int     `json:"ready_workers"`
	} `json:"models"`
	Workers []struct {
		Name                string   `json:"name"`
		State               string   `json:"state"`
		Reason              string   `json:"reason"`
		Paused              string   `json:"pause"`
		Resting             bool     `json:"resting"`
		Engine              string   `json:"engine"`
		EngineVersion       string   `json:"engine_version"`
		Models              []string `json:"models"`
		MaxModelLen         *int     `json:"max_model_len"`
		Sequences           int      `json:"sequences"`
		EngineWaiting       *int     `json:"engine_waiting"`
		KVCacheUsage        *float64 `json:"kv_cache_usage"`
		CacheHitRate        *float64 `json:"cache_hit_rate"`
		DraftAcceptanceRate *float64 `json:"draft_acceptance_rate"`
		Served              int      `json:"served"`
	} `json:"workers"`
	Samples []struct {
		InFlight          int      `json:"in_flight"`
		Waiting           int      `json:"waiting"`
		RequestsPerSecond float64  `json:"requests_per_second"`
		TokensPerSecond   *float64 `json:"tokens_per_second"`
		FirstTokenP50     *float64 `json:"first_token_p50_ms"`
		FirstTokenP95     *float64 `json:"first_token_p95_ms"`
	} `json:"samples"`
	Events   []Event `json:"events"`
	Requests []struct {
		ID               string   `json:"id"`
		ArrivalTime      float64  `json:"arrival_time"`
		Outcome          string   `json:"outcome"`
		Status           int      `json:"status"`
		Resumed          bool     `json:"resumed"`
		PromptTokens     *int     `json:"prompt_tokens"`
		CompletionTokens *int     `json:"completion_tokens"`
		FirstToken       *float64 `json:"first_token_ms"`
		Duration         float64  `json:"duration_ms"`
		Calls            []struct {
			Worker string `json:"worker"`
		} `json:"calls"`
	} `json:"requests"`
}

// Event is a change of the fleet. Its Kind says which fields are set.
type Event struct {
	Time        float64 `json:"time"`
	Kind        string  `json:"kind"`
	Worker      string  `json:"worker"`
	State       string  `json:"state"`
	Reason      string  `json:"reason"`
	Model       string  `json:"model"`
	MaxModelLen int     `json:"max_model_len"`
	Streams     int     `json:"streams"`
}

// Status reads the router's status.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	body, err := c.call(ctx, http.MethodGet, "/status")
	if err != nil {
		return nil, err
	}
	status := &Status{JSON: body}
	if err := json.Unmarshal(body, status); err != nil || status.Workers == nil {
		return nil, fmt.Errorf("%s/status is not a router's status; name a router's admin port with --admin-url", c.base)
	}
	return status, nil
}
