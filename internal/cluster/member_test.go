package cluster

import (
	"net/netip"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/memberlist"
)

func TestDecodeMember(t *testing.T) {
	got, err := decodeMember([]byte(`{"v":1,"name":"a","role":"worker","start_id":"s","link_port":5,"zone":{"x":1}}`), loopback)
	if want := (Member{"a", RoleWorker, "s", "127.0.0.1:5", [32]byte{}}); err != nil || got != want {
		t.Errorf("a record with an unknown field gives %+v, %v; want %+v", got, err, want)
	}
	for _, meta := range []string{
		``, `null`, `[]`,
		`{"v":2,"name":"a","role":"router","start_id":"s"}`,
		`{"v":1,"name":"a","role":"cook","start_id":"s"}`,
		`{"v":1,"name":"a","role":"router"}`,
		`{"v":1,"role":"router","start_id":"s"}`,
		`{"v":1,"name":"a","role":"worker","start_id":"s"}`,
		`{"v":1,"name":"a","role":"worker","start_id":"s","link_port":65536}`,
		`{"v":1,"name":"a","role":"worker","start_id":"s","link_port":5,"link_key":"AAAA"}`,
	} {
		if got, err := decodeMember([]byte(meta), loopback); err == nil {
			t.Errorf("%s was read as %+v", meta, got)
		}
	}
}

// FuzzRecord requires that whatever gossip says of a node is refused, or gives a
// member that is fit for logs, headers and labels and whose link can be dialled.
func FuzzRecord(f *testing.F) {
	for _, seed := range []string{
		`{"v":1,"name":"gpu-3:8000","role":"worker","start_id":"s","link_port":5,"link_key":"` + strings.Repeat("A", 43) + `="}`,
		`{"v":1,"name":"routeur é","role":"router","start_id":"s"}`,
		`{"v":1,"name":"a\r\nSet-Cookie: b","role":"router","start_id":"s"}`,
		`{"v":1,"name":"a","role":"router","start_id":"\u001b[2J"}`,
		"{\"v\":1,\"name\":\"\xff\",\"role\":\"router\",\"start_id\":\"s\"}",
		`{"v":1,"name":"` + strings.Repeat("n", 600) + `","role":"router","start_id":"s"}`,
		`{"v":1,"name":"a","role":"worker","start_id":"s","link_port":65536}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, meta []byte) {
		member, err := decodeMember(meta, loopback)
		if err != nil {
			return
		}
		for _, text := range []string{member.Name, member.StartID} {
			if text == "" || len(text) > memberlist.MetaMaxSize || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("%q was taken as text", text)
			}
		}
		if addr, _ := netip.ParseAddrPort(member.LinkAddr); (addr.Port() != 0) != (member.Role == RoleWorker) {
			t.Errorf("a %s has the link address %q", member.Role, member.LinkAddr)
		}
	})
}
