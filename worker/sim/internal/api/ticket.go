package api

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/tidwall/gjson"

	"flotilla/worker/sim/internal/nixl"
)

// Ticket is the connector's part of kv_transfer_params. In a reply it says where
// a prompt's blocks are kept, and in a request it asks for them to be kept, or read.
type Ticket struct {
	RemotePrefill bool    `json:"do_remote_prefill"`
	RemoteDecode  bool    `json:"do_remote_decode"`
	BlockIDs      [][]int `json:"remote_block_ids"`
	nixl.Source
	TensorParallel   int      `json:"tp_size"`
	ContextParallel  int      `json:"dcp_size"`
	PipelineParallel int      `json:"pp_size"`
	Tokens           int      `json:"remote_num_tokens"`
	Expiry           *float64 `json:"remote_blocks_expiry_time"`
	Mode             string   `json:"transfer_mode"`
	Cached           *int     `json:"remote_prefill_cached_tokens"`
}

// ReadTicket returns the ticket of a request on any route, as far as its fields have their types.
func ReadTicket(body []byte) (ticket Ticket) {
	_ = json.Unmarshal([]byte(gjson.GetBytes(body, "kv_transfer_params").Raw), &ticket) // vLLM has no schema for it
	return ticket
}

// Connect has the call do what its ticket asks, on the rank at this source.
func (c *Call) Connect(ticket Ticket, here nixl.Source) {
	c.ticket, c.source = ticket, here
	for i := range c.Requests {
		if c.Requests[i].Remote = ticket.RemotePrefill; ticket.RemoteDecode {
			c.Requests[i].Keep = fmt.Sprintf("%s-%08x", c.id, rand.Uint32())
		}
	}
}

// issued returns the ticket of a reply, or nil. As in vLLM, several choices have one between them.
func (t *tally) issued() *Ticket {
	result, request := t.results[0], t.Requests[0]
	if result.Kept == 0 {
		return nil
	}
	ids := make([]int, result.Kept)
	for i := range ids {
		ids[i] = i + 1
	}
	ticket := &Ticket{
		RemotePrefill: true, BlockIDs: [][]int{ids}, Source: t.source, TensorParallel: 1, ContextParallel: 1, PipelineParallel: 1,
		Tokens: len(request.Prompt) + t.generated[0] - 1, Mode: "pull", Cached: &result.Cached,
	}
	ticket.RequestID = request.Keep
	return ticket
}
