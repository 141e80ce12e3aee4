package protocol

import (
	"strings"
	"testing"
)

func TestEachWayToTypeAnEngineURLGivesOneForm(t *testing.T) {
	for text, want := range map[string]string{
		"gpu-1:8000":                      "http://gpu-1:8000",
		" http://gpu-1:8000/v1/\n":        "http://gpu-1:8000",
		"HTTPS://[::1]/team/v1":           "https://[::1]/team",
		"https://hush@gateway/team//":     "https://gateway/team",
		"http://name:hush@gpu-1:8000/v1/": "http://gpu-1:8000",
	} {
		base, credentials, err := ParseEngineURL(text)
		if err != nil || base.String() != want || strings.Contains(credentials.String(), "hush") != strings.Contains(text, "hush") {
			t.Errorf("%q gives %v with the credentials %q and the error %v, want %s", text, base, credentials, err, want)
		}
	}
}

func TestABadEngineURLIsRefusedWithoutShowingItsSecret(t *testing.T) {
	for text, want := range map[string]string{
		"": "HTTP URL", "ftp://hush@gpu-1": "HTTP URL", "http://gpu-1?key=hush": "without a query", "http://name:hush%@gpu-1": "HTTP URL", "grpc://gpu-1:50051": "gRPC",
	} {
		if _, _, err := ParseEngineURL(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}
