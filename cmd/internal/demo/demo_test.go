package demo

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
)

const (
	// standIn makes the test binary play flotilla. Its value is an address that
	// every child connects to, so that a test sees each one start and end.
	standIn  = "DEMO_TEST_STAND_IN"
	children = 7
	patience = time.Minute
)

func TestMain(m *testing.M) {
	if watcher := os.Getenv(standIn); watcher != "" {
		if err := play(os.Args[1], watcher); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

func play(command, watcher string) error {
	if command == "demo" {
		return Run(context.Background(), testConfig(os.Stdout))
	}
	if os.Getenv("FLOTILLA_JOIN") != "" {
		return fmt.Errorf("%s inherited FLOTILLA_JOIN", command)
	}
	conn, err := net.Dial("tcp", watcher)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go func() { _ = http.Serve(listener, http.HandlerFunc(playRouter)) }()
	addr := listener.Addr().String()
	slog.New(slog.NewJSONHandler(os.Stderr, nil)).Info("listening", "api", addr, "admin", addr, "gossip", addr, "addr", addr)
	reason, _ := io.ReadAll(conn)
	return fmt.Errorf("%s", reason)
}

func playRouter(w http.ResponseWriter, r *http.Request) {
	const ready = `{"name":"w","state":"ready","max_model_len":4096}`
	fmt.Fprint(w, map[string]string{
		"/workers":   `{"workers":[` + ready + "," + ready + "," + ready + `]}`,
		"/v1/models": `{"data":[{"id":"m","max_model_len":4096}]}`,
		chatPath:     `{"choices":[{"message":{"content":"Ahoy"}}],"metrics":{"queue_time_ms":3.1}}`,
	}[r.URL.Path])
}

func testConfig(out io.Writer) Config {
	return Config{
		Binary: os.Args[0], Engines: SimulatedEngines(os.Args[0]), Simulated: true,
		StartTimeout: patience, Out: out, Log: slog.New(slog.DiscardHandler),
	}
}

// watch returns a function that waits for every child's connection, in order of arrival.
func watch(t *testing.T) (await func() []net.Conn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	t.Setenv(standIn, listener.Addr().String())
	deadline := time.Now().Add(patience)
	_ = listener.SetDeadline(deadline)
	return func() (conns []net.Conn) {
		for range children {
			conn, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close() })
			_ = conn.SetDeadline(deadline)
			conns = append(conns, conn)
		}
		return conns
	}
}

func awaitEnded(t *testing.T, conns []net.Conn) {
	t.Helper()
	for _, conn := range conns {
		if _, err := io.Copy(io.Discard, conn); err != nil {
			t.Errorf("a child was left behind: %v", err)
		}
	}
}

func TestDemoShowsTheFleetAndStopsIt(t *testing.T) {
	awaitChildren := watch(t)
	t.Setenv("FLOTILLA_JOIN", "a-real-fleet")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	screen, out := io.Pipe()
	go func() { out.CloseWithError(Run(ctx, testConfig(out))) }()

	var shown strings.Builder
	lines := bufio.NewScanner(screen)
	var conns []net.Conn
	for lines.Scan() {
		shown.WriteString(lines.Text() + "\n")
		if strings.Contains(lines.Text(), "Ctrl-C") {
			conns = awaitChildren()
			interrupt()
		}
	}
	if err := lines.Err(); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Workers (simulated)", "max_model_len of 4096", "Ahoy", `"queue_time_ms": 3.1`, "curl http://127.0.0.1:"} {
		if !strings.Contains(shown.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &shown)
		}
	}
	awaitEnded(t, conns)
}

func TestDeathOfAChildIsExplainedAndEndsTheRest(t *testing.T) {
	awaitChildren := watch(t)
	result := make(chan error, 1)
	go func() { result <- Run(t.Context(), testConfig(io.Discard)) }()
	conns := awaitChildren()

	fmt.Fprint(conns[0], "out of rum")
	conns[0].Close()
	if err, want := <-result, "the router ended (exit status 1): out of rum"; err == nil || err.Error() != want {
		t.Errorf("error is %v, want %s", err, want)
	}
	awaitEnded(t, conns[1:])
}

func TestKilledDemoLeavesNothingBehind(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	awaitChildren := watch(t)
	demo := exec.CommandContext(t.Context(), os.Args[0], "demo")
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	conns := awaitChildren()
	if err := demo.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = demo.Wait()
	awaitEnded(t, conns)
}
