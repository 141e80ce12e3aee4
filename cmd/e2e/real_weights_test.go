//go:build vllm || llamacpp

package e2e

import (
	endian "encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// retrain copies gpt2Model's file of weights into a folder, and moves each of a stretch of
// them by about this share. In both formats that stretch holds float32 matrices of the layers.
func retrain(t *testing.T, file, folder string, share float64) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(scriptSays(t, "models.sh", "path", gpt2Model), file))
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for at := 8 << 20; at < 128<<20; at += 4 {
		weight := math.Float32frombits(endian.LittleEndian.Uint32(data[at:])) * float32(1+share*random.NormFloat64())
		endian.LittleEndian.PutUint32(data[at:], math.Float32bits(weight))
	}
	return writeIn(t, folder, file, data)
}

func writeIn(t *testing.T, folder, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// cutBetween begins a stream on one engine, and kills its worker once a second worker is
// ready and meanwhile has run. The two engines may be one.
func cutBetween(t *testing.T, firstURL, secondURL, path, body string, meanwhile func(*router)) reply {
	t.Helper()
	r, v := startRouter(t), startValve(t, firstURL)
	first := r.attach("first", v.url)
	s := openStream(t, r.api+path, body, "X-Session-Id", "4")
	await(t, func() error { return differs("streams that stand still", v.stopped.Load(), 1) })
	r.attach("second", secondURL)
	r.awaitInStatus("models.0.variants.#(measured==false)#", "[]")
	meanwhile(r)
	first.kill()
	return s.rest()
}
