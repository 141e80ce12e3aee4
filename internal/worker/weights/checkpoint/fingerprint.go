package checkpoint

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"flotilla/internal/protocol"
)

// Training changes whole matrices, so samples show it, and a model of any size costs a few megabytes of reading.
// Workers compare fingerprints, so changing the first three takes a new protocol version.
const (
	sampleBytes     = 4096
	samplesPerModel = 1024
	samplesPerFile  = 16 // at least
	readsAtOnce     = 16
)

// fingerprint hashes the sizes of the files and evenly spaced samples of them, but not their names.
func fingerprint(ctx context.Context, files []file) (protocol.Checkpoint, error) {
	total := int64(1)
	for _, f := range files {
		total += f.info.Size()
	}
	whole := xxhash.New()
	for _, f := range files {
		hashes, err := sample(ctx, f, samplesPerFile+samplesPerModel*f.info.Size()/total)
		if err != nil {
			return protocol.Checkpoint{}, err
		}
		_, _ = fmt.Fprint(whole, f.info.Size(), hashes) // a hash takes anything
	}
	return protocol.Checkpoint{Kind: strings.TrimPrefix(filepath.Ext(files[0].path), ".") + " files", ID: fmt.Sprintf("%016x", whole.Sum64())}, nil
}

func sample(ctx context.Context, f file, count int64) ([]uint64, error) {
	opened, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }()
	size := f.info.Size()
	hashes, length := make([]uint64, count), min(sampleBytes, size)
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	for i := range count {
		reads.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			block := make([]byte, length)
			_, err := opened.ReadAt(block, (size-length)*i/(count-1))
			hashes[i] = xxhash.Sum64(block)
			return err
		})
	}
	return hashes, reads.Wait()
}
