package link

import (
	"context"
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
