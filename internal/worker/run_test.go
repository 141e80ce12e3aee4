package worker

import (
	"testing"

	"flotilla/internal/worker/engine"
)

func TestAWorkerIsNamedAfterItsEngine(t *testing.T) {
	for url, want := range map[string]string{
		"gpu-3:8000/v1/": "gpu-3:8000", "https://gateway/a/v1": "gateway:443-a", "http://gateway/b/c/": "gateway:80-b-c",
	} {
		client, err := engine.NewClient(url, "")
		if err != nil {
			t.Fatal(err)
		}
		if got := defaultName(client.URL()); got != want {
			t.Errorf("%s is named %s, want %s", url, got, want)
		}
	}
}
