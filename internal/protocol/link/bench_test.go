package link

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
)

// BenchmarkMessage sends messages one way, with the window that a worker gives.
func BenchmarkMessage(b *testing.B) {
	for name, size := range map[string]int{"token": 250, "256 KiB": 256 << 10} {
		b.Run(name, func(b *testing.B) {
			config := Config{StartID: "either", Window: 1 << 20, MaxMessage: 1 << 20}
			message := make([]byte, size)
			listener, err := Listen(loopback, config, func(_ context.Context, stream *Stream) {
				for stream.Send(1, message) == nil {
				}
			})
			if err != nil {
				b.Fatal(err)
			}
			defer listener.Close()
			conn, err := Dial(b.Context(), listener.Addr(), config)
			if err != nil {
				b.Fatal(err)
			}
			defer conn.Close()
			stream, err := conn.Open()
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			b.SetBytes(int64(size))
			for b.Loop() {
				if _, _, err := stream.Receive(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkBesideBodies times a small exchange on a link that 100 bodies of 10 MB keep full.
func BenchmarkBesideBodies(b *testing.B) {
	config := Config{StartID: "either", Window: 1 << 20, MaxMessage: 16 << 20}
	var carried atomic.Int64
	listener, err := Listen(loopback, config, func(_ context.Context, stream *Stream) {
		for {
			_, data, err := stream.Receive()
			if carried.Add(int64(len(data))); err != nil || stream.Send(1, nil) != nil {
				return
			}
		}
	})
	if err != nil {
		b.Fatal(err)
	}
	defer listener.Close()
	conn, err := Dial(b.Context(), listener.Addr(), config)
	if err != nil {
		b.Fatal(err)
	}
	exchange := func(message []byte) error {
		stream, err := conn.Open()
		if err != nil {
			return err
		}
		defer stream.Close()
		_ = stream.Send(1, message) // Receive tells why it failed
		_, _, err = stream.Receive()
		return err
	}
	var senders sync.WaitGroup
	defer senders.Wait()
	defer conn.Close()
	body := make([]byte, 10e6)
	for range 100 {
		senders.Go(func() {
			for exchange(body) == nil {
			}
		})
	}
	for b.Loop() {
		if err := exchange(body[:2<<10]); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(carried.Load())/1e6/b.Elapsed().Seconds(), "bodies-MB/s")
}
