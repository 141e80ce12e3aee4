package cluster

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"

	"github.com/hashicorp/memberlist"
)

// Role is what a process does in the fleet.
type Role string

// The roles that a member can have.
const (
	RoleRouter Role = "router"
	RoleWorker Role = "worker"
)

// Member is another process in the fleet.
type Member struct {
	// Name is chosen by the operator and need not be unique: after a crash,
	// the old process is listed beside the new one until gossip gives up on it.
	Name string
	Role Role
	// StartID tells one run of a process from every other.
	StartID string
	// LinkAddr is the ip:port of a worker's link. It is empty for a router.
	LinkAddr string
	// LinkKey is the public key of a worker's link. It is zero without a secret.
	LinkKey [32]byte
}

// NewStartID returns a random id for this run of the process.
func NewStartID() string {
	return strings.ToLower(rand.Text()[:16])
}

// recordVersion changes only when a field changes its meaning. Adding a field
// needs no new version, because readers ignore what they do not know.
const recordVersion = 1

const (
	maxNameLength    = 300
	maxStartIDLength = 64
)

// record is what a member gossips about itself. It holds no IP address: the
// link shares the one that memberlist advertises. Nor does it hold a protocol version,
// which the link's own hello settles.
type record struct {
	Version  int    `json:"v"`
	Name     string `json:"name"`
	Role     Role   `json:"role"`
	StartID  string `json:"start_id"`
	LinkPort int    `json:"link_port,omitempty"`
	LinkKey  []byte `json:"link_key,omitempty"`
}

func (r record) validate() error {
	switch {
	case r.Version != recordVersion:
		return fmt.Errorf("record version is %d, and this release reads %d", r.Version, recordVersion)
	case r.Role != RoleRouter && r.Role != RoleWorker:
		return fmt.Errorf("unknown role %.40q", r.Role)
	case !isText(r.Name, maxNameLength):
		return fmt.Errorf("--name %.40q is not 1 to %d bytes of printable UTF-8", r.Name, maxNameLength)
	case !isText(r.StartID, maxStartIDLength):
		return errors.New("the start id is missing, too long or not printable")
	case len(r.LinkKey) != 0 && len(r.LinkKey) != len(Member{}.LinkKey):
		return fmt.Errorf("the link key has %d bytes", len(r.LinkKey))
	case r.Role == RoleWorker && (r.LinkPort < 1 || r.LinkPort > math.MaxUint16):
		return fmt.Errorf("link port %d is out of range", r.LinkPort)
	}
	return nil
}

// encode refuses a record that is too long, on which memberlist would panic.
func (r record) encode() ([]byte, error) {
	if err := r.validate(); err != nil {
		return nil, fmt.Errorf("describe this node: %w", err)
	}
	meta, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("describe this node: %w", err)
	}
	if excess := len(meta) - memberlist.MetaMaxSize; excess > 0 {
		return nil, fmt.Errorf("the name is %d bytes too long to gossip: shorten --name", excess)
	}
	return meta, nil
}

// decodeMember reads the record of the node that advertises ip.
func decodeMember(meta []byte, ip netip.Addr) (Member, error) {
	var r record
	if err := json.Unmarshal(meta, &r); err != nil {
		return Member{}, fmt.Errorf("decode record: %w", err)
	}
	if err := r.validate(); err != nil {
		return Member{}, err
	}
	if !ip.IsValid() || ip.IsUnspecified() {
		return Member{}, fmt.Errorf("advertised address %s cannot be dialled", ip)
	}
	m := Member{Name: r.Name, Role: r.Role, StartID: r.StartID}
	if r.Role == RoleWorker {
		m.LinkAddr = netip.AddrPortFrom(ip, uint16(r.LinkPort)).String()
		copy(m.LinkKey[:], r.LinkKey)
	}
	return m, nil
}

// metaDelegate gives memberlist our encoded record and takes no messages.
type metaDelegate []byte

func (d metaDelegate) NodeMeta(int) []byte           { return d }
func (metaDelegate) NotifyMsg([]byte)                {}
func (metaDelegate) GetBroadcasts(int, int) [][]byte { return nil }
func (metaDelegate) LocalState(bool) []byte          { return nil }
func (metaDelegate) MergeRemoteState([]byte, bool)   {}
