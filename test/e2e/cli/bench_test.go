package cli_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func check(b *testing.B, err error) {
	if b.Helper(); err != nil {
		b.Fatal(err)
	}
}

// text is JSON of a size that does not compress.
func text(size int) string {
	var body strings.Builder
	for body.Len() < size {
		body.WriteString(rand.Text())
	}
	return `"` + body.String()[:size-2] + `"`
}

// fleet is three NATS servers, two hubs and some connected nodes, which ack at once and echo calls.
func fleet(b *testing.B, nodes int, hubArgs ...string) (*rig.NATS, []*rig.Hub, *bench.Load, *bench.Fleet) {
	cluster := rig.StartNATS(b, 3)
	hubs := append(cluster.Hubs(1, hubArgs...), cluster.Hubs(1)...)
	f, err := bench.Enrol(b.Context(), cluster.Client(), bench.Names(nodes), []string{hubs[0].WS, hubs[1].WS}, []string{hubs[0].Enrol})
	check(b, err)
	b.Cleanup(f.Disconnect)
	load := &bench.Load{System: f, Nodes: nodes}
	_, err = load.Join(b.Context())
	check(b, err)
	return cluster, hubs, load, f
}

// BenchmarkDoors times the command line, from starting the process to the ack, and the CSI socket.
func BenchmarkDoors(b *testing.B) {
	socket := filepath.Join(b.TempDir(), "s")
	cluster, _, _, f := fleet(b, 100, "--unix-socket", socket)
	timed := func(name string, args ...string) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := rig.Run(b, "dispatcher", "", append(args, "--nats", cluster.URL)...)
				check(b, err)
			}
		})
	}
	file := func(content string) string {
		path := filepath.Join(b.TempDir(), "file")
		check(b, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	cluster.CLI("nodes") // builds the program
	timed("version", "version")
	for _, c := range [][2]int{{100, 50_000}, {64 << 10, 1000}, {4 << 20, 20}} {
		size, lines := c[0], c[1]
		timed(fmt.Sprintf("send/%dB", size), "send", f.Names[0], "--file", file(text(size)), "--wait")
		for _, nodes := range []int{1, 100} {
			var batch strings.Builder
			for i := range lines {
				fmt.Fprintf(&batch, `{"route":{"resource":"node/%s/x"},"content":%s}`+"\n", f.Names[i%nodes], text(size))
			}
			timed(fmt.Sprintf("batch/%dx%dB/%d-nodes", lines, size, nodes), "send", "--batch", file(batch.String()), "--wait")
		}
		if size > 1<<20 {
			continue
		}
		b.Run(fmt.Sprintf("socket/%dB", size), func(b *testing.B) {
			request := fmt.Sprintf(`{"route":{"resource":"node/%s/default/volume/v"},"content":%s}`, f.Names[0], text(size))
			for b.Loop() {
				conn, err := net.Dial("unix", socket)
				check(b, err)
				_, err = io.WriteString(conn, request)
				check(b, err)
				if reply, err := io.ReadAll(conn); err != nil || len(reply) < size || strings.Contains(string(reply), `"error"`) {
					b.Fatalf("%.200s, %v", reply, err)
				}
				check(b, conn.Close())
			}
		})
	}
}

// BenchmarkNeighbours reports the others' latency while one node takes 50,000 messages, one never acks, and one floods.
func BenchmarkNeighbours(b *testing.B) {
	cluster, hubs, load, f := fleet(b, 200)
	token, ctx := cluster.CLI("token", "create"), b.Context()
	accept := func(context.Context, *edge.Message) error { return nil }
	rig.Edge(b, edge.Config{Node: "busy", Token: token, OnMessage: accept}, hubs...)
	rig.Edge(b, edge.Config{Node: "mute", Token: token, OnMessage: func(ctx context.Context, _ *edge.Message) error { <-ctx.Done(); return nil }}, hubs...)
	flood := rig.Edge(b, edge.Config{Node: "flood", Token: token, OnMessage: accept}, hubs...)
	for b.Loop() {
		var wg sync.WaitGroup
		flooding, stop := context.WithCancel(ctx)
		for range 100 {
			wg.Go(func() {
				for flooding.Err() == nil {
					_, _ = flood.Request(flooding, "noise", nil)
				}
			})
		}
		wg.Go(func() {
			m := dispatch.Message{Body: []byte(text(1024))}
			for _, node := range append(slices.Repeat([]string{"mute"}, 2000), slices.Repeat([]string{"busy"}, 50_000)...) {
				f.Client.SendAsync(ctx, node, m, func(dispatch.Receipt, error) {})
			}
			last, err := f.Client.Send(ctx, "busy", m)
			if _, waitErr := f.Client.Wait(ctx, last); err != nil || waitErr != nil || last.Seq < 50_000 {
				b.Error(err, waitErr, last)
			}
		})
		p50, p99, err := load.Latency(ctx, 1024, 200, 4*time.Second)
		stop()
		wg.Wait()
		check(b, err)
		b.ReportMetric(p50.Seconds()*1000, "p50-ms")
		b.ReportMetric(p99.Seconds()*1000, "p99-ms")
	}
}

// BenchmarkDrain times SIGTERM until all of 500 nodes are on the other hub.
func BenchmarkDrain(b *testing.B) {
	_, hubs, _, f := fleet(b, 500)
	for turn := 0; b.Loop(); turn++ {
		leaving, staying := hubs[turn%2], hubs[(turn+1)%2]
		leaving.Signal(syscall.SIGTERM)
		rig.Eventually(b, "the move", func() error {
			if n, err := rig.Metric(staying.Metrics, "farhub_connected_nodes"); int(n) != len(f.Names) {
				return fmt.Errorf("%v have moved: %w", n, err)
			}
			return nil
		})
		b.StopTimer()
		leaving.Wait()
		leaving.Start()
		leaving.WaitReady()
		b.StartTimer()
	}
}

// BenchmarkRevoke times a revocation until the edge knows.
func BenchmarkRevoke(b *testing.B) {
	cluster, hubs, _, f := fleet(b, 1)
	for token := cluster.CLI("token", "create"); b.Loop(); {
		b.StopTimer()
		name, up, ended := "n"+wire.NewID(), make(chan error, 1), make(chan error, 1)
		go func() {
			ended <- edge.Run(b.Context(), edge.Config{
				Node: name, Token: token, Hubs: []string{hubs[0].WS}, Enrol: []string{hubs[0].Enrol}, Log: slog.New(slog.DiscardHandler),
				OnMessage: func(context.Context, *edge.Message) error { return nil }, OnConnect: func(string) { up <- nil },
			})
		}()
		check(b, <-up)
		b.StartTimer()
		check(b, f.Client.Revoke(b.Context(), name))
		if <-ended == nil {
			b.Fatal("the edge was not told")
		}
	}
}
