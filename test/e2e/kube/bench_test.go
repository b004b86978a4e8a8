package kube

import (
	"context"
	"fmt"
	"os"
	"testing"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/kube/podbench"
	"github.com/farhub-io/farhub/test/e2e/kubetest"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

type measurement struct {
	name     string
	replicas int
	run      func(context.Context, podbench.Target) ([]bench.Figure, error)
}

func measurements() []measurement {
	type figures = []bench.Figure
	return []measurement{
		{"5000-idle", 1, func(ctx context.Context, t podbench.Target) (figures, error) { return t.Idle(ctx, 5000) }},
		{"100x20", 1, func(ctx context.Context, t podbench.Target) (figures, error) { return t.Throughput(ctx, 100, 20, 0) }},
		{"1x500-slow-acks", 1, func(ctx context.Context, t podbench.Target) (figures, error) {
			return t.Throughput(ctx, 1, 500, 50*time.Millisecond)
		}},
		{"one-replica", 1, func(ctx context.Context, t podbench.Target) (figures, error) { return t.Latency(ctx, 20, 20) }},
		{"two-replicas", 2, func(ctx context.Context, t podbench.Target) (figures, error) { return t.Latency(ctx, 20, 20) }},
		{"20-missed", 1, func(ctx context.Context, t podbench.Target) (figures, error) { return t.CatchUp(ctx, 1, 20) }},
		{"configmap-on-500", 1, func(ctx context.Context, t podbench.Target) (figures, error) { return t.FanOut(ctx, 500) }},
	}
}

// BenchmarkAgainstCloudcore runs each measurement on cloudcore and then on Farhub, and prints their ratios. Every run
// has a new cluster and new processes. Farhub's CPU and memory are those of its hubs, dispatchers and one NATS server
// that syncs every write. Without FARHUB_CLOUDCORE only Farhub runs.
func BenchmarkAgainstCloudcore(b *testing.B) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\nWORK\tFIGURE\tCLOUDCORE\tFARHUB\tFARHUB/CLOUDCORE")
	for _, m := range measurements() {
		b.Run(m.name, func(b *testing.B) {
			theirs, ours := m.on(b, "cloudcore", cloudcoreTarget), m.on(b, "farhub", farhubTarget)
			for i, f := range ours {
				peer, ratio := "-", "-"
				if theirs != nil {
					peer, ratio = fmt.Sprintf("%.2f %s", theirs[i].Value, f.Unit), formatRatio(f.Value/theirs[i].Value)
				}
				_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%.2f %s\t%s\n", m.name, f.Name, peer, f.Value, f.Unit, ratio)
			}
		})
	}
	check(b, table.Flush())
}

func formatRatio(r float64) string {
	if r < 1 {
		return fmt.Sprintf("1/%.1f", 1/r)
	}
	return fmt.Sprintf("%.1fx", r)
}

// on takes longer than -benchtime's default, and so runs once.
func (m measurement) on(b *testing.B, side string, start func(*testing.B, *cluster, int) podbench.Target) (figures []bench.Figure) {
	b.Run(side, func(b *testing.B) {
		if side == "cloudcore" {
			program(b, "FARHUB_CLOUDCORE")
		}
		c := newCluster(b, kubetest.Options{})
		prepareForCloudcore(b, c)
		target, config := start(b, c, m.replicas), rest.CopyConfig(c.Config)
		config.ContentType = runtime.ContentTypeProtobuf
		target.Client = must(kubernetes.NewForConfig(config))(b)
		figures = must(m.run(b.Context(), target))(b)
		b.ReportMetric(0, "ns/op")
	})
	return figures
}

func cloudcoreTarget(b *testing.B, c *cluster, replicas int) (t podbench.Target) {
	for range replicas {
		cc := startCloudcore(b, program(b, "FARHUB_CLOUDCORE"), c)
		t.Enrol, t.Token, t.Hubs, t.PIDs = cc.enrol, cc.token, append(t.Hubs, cc.ws), append(t.PIDs, cc.PID())
	}
	return t
}

func farhubTarget(b *testing.B, c *cluster, replicas int) podbench.Target {
	f := startFarhub(b, c, replicas)
	t := podbench.Target{Enrol: f.enrol[0], Token: f.token, Hubs: f.ws, PIDs: []int{f.nats.Servers[0].PID()}}
	for _, hub := range f.hubs {
		t.PIDs = append(t.PIDs, hub.PID(), f.startDispatcher().PID())
	}
	return t
}

// BenchmarkTakeover times a change to 32 nodes that is made as one of two dispatchers is killed.
func BenchmarkTakeover(b *testing.B) {
	s := newCluster(b, kubetest.Options{}).space(b)
	f := startFarhub(b, s.cluster, 1)
	f.startDispatcher()
	edges := make([]*edge, 32)
	for i := range edges {
		edges[i] = f.join(b, "edge")
		s.addPod(edges[i].Name, edges[i].Name, usesBoth)
	}
	change := func() {
		value := unique("value")
		s.setConfigMap("settings", value)
		for _, e := range edges {
			e.awaitRow(s.row("configmap", "settings"), value)
		}
	}
	for b.Loop() {
		b.StopTimer()
		victim := f.startDispatcher()
		eventually(b, "it has its share", func() bool {
			change()
			return must(rig.Metric(victim.Metrics, "farhub_reconcile_sent_total"))(b) > 0
		})
		time.Sleep(2 * time.Second) // The other notices within a second, and lets go.
		b.StartTimer()
		victim.Kill()
		change()
	}
}
