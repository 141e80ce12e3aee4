package cluster

import "testing"

func TestDecodeMember(t *testing.T) {
	got, err := decodeMember([]byte(`{"v":1,"name":"a","role":"worker","start_id":"s","protocol":9,"link_port":5,"zone":{"x":1}}`), loopback)
	if want := (Member{"a", RoleWorker, "s", 9, "127.0.0.1:5"}); err != nil || got != want {
		t.Errorf("a record with an unknown field gives %+v, %v; want %+v", got, err, want)
	}
	for _, meta := range []string{
		``, `null`, `[]`,
		`{"v":2,"role":"router","start_id":"s"}`,
		`{"v":1,"role":"cook","start_id":"s"}`,
		`{"v":1,"role":"router"}`,
		`{"v":1,"role":"worker","start_id":"s"}`,
		`{"v":1,"role":"worker","start_id":"s","link_port":65536}`,
	} {
		if got, err := decodeMember([]byte(meta), loopback); err == nil {
			t.Errorf("%s was read as %+v", meta, got)
		}
	}
}
