package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/farhub-io/farhub/pkg/dispatch"
)

// Target is a Farhub deployment.
type Target struct {
	Client      *dispatch.Client
	Hubs, Enrol []string
	// HubProcesses and NATSProcesses are empty for a deployment on other machines.
	HubProcesses, NATSProcesses Processes
}

func (t *Target) servers() Processes { return slices.Concat(t.HubProcesses, t.NATSProcesses) }

// Suite measures one Target.
type Suite struct {
	Nodes int
	Sizes []int
	// Rate is the messages a second at which latency is measured, for bodies of up to 1 KiB. Larger ones go at the
	// same bytes a second.
	Rate     int
	Duration time.Duration
	// Only names the parts to run, besides enrolment and connecting.
	Only   []string
	Report func(Figure)
}

func (s *Suite) timing(name string, t Timing) {
	s.Report(Figure{name, t.PerSecond, "/s"})
	s.Report(Millis(name+" p50", t.P50))
	s.Report(Millis(name+" p99", t.P99))
}

// Run enrols nodes of its own, measures, and deletes them.
func (s *Suite) Run(ctx context.Context, t *Target) (err error) {
	hubs, all, start := t.HubProcesses.Usage(), t.servers().Usage(), time.Now()
	fleet, err := Enrol(ctx, t.Client, Names(s.Nodes), t.Hubs, t.Enrol)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, fleet.Close(ctx)) }()
	s.Report(PerSecond("enrolments", s.Nodes, time.Since(start)))
	load := &Load{System: fleet, Nodes: s.Nodes, Servers: t.servers()}
	took, err := load.Join(ctx)
	if err != nil {
		return err
	}
	s.Report(PerSecond("connects", s.Nodes, took))
	if slices.Contains(s.Only, "idle") && hubs.RSS > 0 {
		s.idle(t, hubs, all)
	}

	parts := map[string]func(context.Context, *Load, *Fleet, int, string) error{
		"throughput": s.throughput, "latency": s.latency, "send": s.send, "fanout": s.fanout,
		"calls": s.calls, "events": s.events, "reconnect": s.reconnect,
	}
	for _, size := range s.Sizes {
		for _, name := range s.Only {
			if part := parts[name]; part != nil {
				if err := part(ctx, load, fleet, size, fmt.Sprintf("%d B: ", size)); err != nil {
					return fmt.Errorf("%s, %d bytes: %w", name, size, err)
				}
			}
		}
	}
	return nil
}

// idle reports what the connections have added to the servers, ten seconds on: one round of keepalives and pings.
func (s *Suite) idle(t *Target, hubs, all Usage) {
	time.Sleep(5 * time.Second)
	before := t.servers().Usage()
	time.Sleep(10 * time.Second)
	after := t.servers().Usage()
	s.Report(KiBEach("hub RSS per idle connection", t.HubProcesses.Usage().RSS-hubs.RSS, s.Nodes))
	if all.RSS > 0 {
		s.Report(KiBEach("hub and NATS RSS per idle connection", after.RSS-all.RSS, s.Nodes))
	}
	s.Report(Figure{"hub and NATS CPU per idle connection", (after.CPU - before.CPU).Seconds() * 1e6 / 10 / float64(s.Nodes), "µs/s"})
}

func (s *Suite) throughput(ctx context.Context, load *Load, _ *Fleet, size int, prefix string) error {
	rate, err := load.Throughput(ctx, size, s.Duration)
	if err != nil {
		return err
	}
	if s.Report(Figure{prefix + "acked messages", rate.PerSecond, "/s"}); rate.ServerCPU > 0 {
		s.Report(micros(prefix+"hub and NATS CPU per message", rate.ServerCPU))
	}
	s.Report(micros(prefix+"sender and edge CPU per message", rate.ClientCPU))
	return nil
}

func (s *Suite) latency(ctx context.Context, load *Load, _ *Fleet, size int, prefix string) error {
	rate := max(1, s.Rate*1024/max(size, 1024))
	p50, p99, err := load.Latency(ctx, size, rate, s.Duration)
	if err == nil {
		s.Report(Millis(fmt.Sprintf("%ssend to receipt at %d/s p50", prefix, rate), p50))
		s.Report(Millis(fmt.Sprintf("%ssend to receipt at %d/s p99", prefix, rate), p99))
	}
	return err
}

// send times one caller that waits for each send, and then for each ack too.
func (s *Suite) send(ctx context.Context, load *Load, f *Fleet, size int, prefix string) error {
	body, sent := payloads(size), load.received.Load()
	for _, name := range []string{"one at a time, stored", "one at a time, acked"} {
		t, err := Repeat(ctx, 1, s.Duration/2, func(ctx context.Context, _ int) error {
			sent++
			r, err := f.Client.Send(ctx, f.Names[0], dispatch.Message{Body: body()})
			if err == nil && name == "one at a time, acked" {
				_, err = f.Client.Wait(ctx, r)
			}
			return err
		})
		if err != nil {
			return err
		}
		s.timing(prefix+name, t)
	}
	return load.await(ctx, sent)
}

func (s *Suite) fanout(ctx context.Context, _ *Load, f *Fleet, size int, prefix string) error {
	names, start := f.Names[:min(s.Nodes, max(1, 1<<30/size))], time.Now()
	receipts, errs := f.Client.SendAll(ctx, names, dispatch.Message{Key: "bench", Body: payloads(size)()})
	err := errors.Join(errs...)
	if err == nil {
		_, err = f.Client.WaitAll(ctx, receipts)
	}
	if err == nil {
		s.Report(Millis(fmt.Sprintf("%sone state acked by %d nodes", prefix, len(names)), time.Since(start)))
	}
	return err
}

// aloneAndCrowded times do with one worker, and with many that each have their own node.
func (s *Suite) aloneAndCrowded(ctx context.Context, name string, size int, do func(context.Context, int) error) error {
	for _, workers := range slices.Compact([]int{1, min(s.Nodes, 64, max(4, 16<<20/size))}) {
		t, err := Repeat(ctx, workers, s.Duration/2, do)
		if err != nil {
			return err
		}
		s.timing(fmt.Sprintf("%s, %d at a time", name, workers), t)
	}
	return nil
}

func (s *Suite) calls(ctx context.Context, _ *Load, f *Fleet, size int, prefix string) error {
	body := payloads(size)()
	return s.aloneAndCrowded(ctx, prefix+"echoed calls", size, func(ctx context.Context, i int) error {
		reply, err := f.Client.Call(ctx, f.Names[i], "bench", body)
		if err == nil && len(reply) != len(body) {
			err = fmt.Errorf("%d bytes came back", len(reply))
		}
		return err
	})
}

// events has a group read as the nodes report. Each worker goes round several nodes, to stay within their quotas.
func (s *Suite) events(ctx context.Context, _ *Load, f *Fleet, size int, prefix string) error {
	var stored, read, turn atomic.Int64
	reading, stop := context.WithCancel(ctx)
	group, ended := f.Names[0], make(chan error, 1)
	go func() {
		ended <- f.Client.Events(reading, group, func(context.Context, *dispatch.Event) error { read.Add(1); return nil })
	}()
	body := payloads(size)()
	err := s.aloneAndCrowded(ctx, prefix+"stored events", size, func(ctx context.Context, _ int) error {
		stored.Add(1)
		return f.Edges[int(turn.Add(1))%s.Nodes].Emit(ctx, "bench", body)
	})
	start := time.Now()
	for err == nil && read.Load() < stored.Load() {
		if time.Sleep(5 * time.Millisecond); time.Since(start) > time.Minute || len(ended) > 0 {
			err = fmt.Errorf("%d of %d events were read", read.Load(), stored.Load())
		}
	}
	if err == nil {
		s.Report(Millis(prefix+"events read, after the last was stored", time.Since(start)))
		time.Sleep(2 * time.Second) // for the hub to trim them, before the group goes
	}
	stop()
	if readErr := <-ended; !errors.Is(readErr, context.Canceled) {
		err = errors.Join(err, readErr)
	}
	conn := f.Client.Conn()
	return errors.Join(err, conn.JS.DeleteConsumer(context.WithoutCancel(ctx), conn.Events.Name, group))
}

func (s *Suite) reconnect(ctx context.Context, load *Load, _ *Fleet, size int, prefix string) error {
	if size*s.Nodes > 1<<30 {
		return nil
	}
	took, err := load.Reconnect(ctx, size)
	if err == nil {
		s.Report(Millis(prefix+"all reconnected and served", took))
	}
	return err
}
