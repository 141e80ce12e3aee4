package protocol

//go:generate go tool msgp -io=false -tests=false
//msgp:limit arrays:64 maps:256

// Remainder tells what has become of a worker's requests, from all routers, since it stopped taking work.
type Remainder struct {
	// Running counts those that it still serves, and those whose router is still finding them another worker.
	Running int `msg:"running" json:"running"`
	// Lost counts those that it did not finish, and whose client got an error.
	Lost int `msg:"lost" json:"lost"`
	// Untraced counts those that were cut with their link, so that nobody could tell how they ended.
	Untraced int `msg:"untraced" json:"untraced"`
}

// Offer is a draining worker's question whether another could take over calls of one kind.
type Offer struct {
	// Model is "" for calls that name none.
	Model string `msg:"model,omitempty"`
	Route Route  `msg:"route"`
	// Limit is the fleet limit that they were admitted under.
	Limit int `msg:"limit"`
	// Weights is nil if they may start again on any.
	Weights *Weights `msg:"weights,omitempty"`
	// Begun says that the clients have part of the answers, which would have to be resumed.
	Begun bool `msg:"begun,omitempty"`
}

// Relief answers an Offer.
type Relief struct {
	// Successor names a worker that could take the calls now, or is "".
	Successor string `msg:"successor,omitempty"`
}
