//go:build linux

package faults

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/check"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// delivering waits until the hubs that are running have had more acks.
func (w *world) delivering(hubs ...*rig.Hub) error {
	acks := func() (sum float64) {
		for _, h := range hubs {
			n, _ := rig.Metric(h.Metrics, "farhub_acks_total")
			sum += n
		}
		return sum
	}
	before := acks()
	return w.until("delivery goes on", func() bool { return acks() > before+200 })
}

func (w *world) until(what string, done func() bool) error {
	for deadline := time.Now().Add(rig.Patience); !done(); w.sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
	return nil
}

func TestKillHubUnderLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	report := w.check(check.Config{Seed: 1, Rate: 500}, func() error {
		w.hubs[0].Kill()
		return errors.Join(w.delivering(w.hubs[1]), start(w.hubs[0].Process))
	})
	if report.Unsure > 0 || report.Connections <= 2*12 {
		t.Errorf("%d sends failed and there were %d connections; want none, and the killed hub's nodes to have moved", report.Unsure, report.Connections)
	}
}

func TestKillStreamLeaderUnderLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.check(check.Config{Seed: 2, Rate: 500}, func() error {
		leader := w.busiest()
		leader.Kill()
		// The check ends with the server still down, so the other two have done all the work.
		return w.delivering(w.hubs...)
	})
}

var moves = flag.Int("moves", 200, "how many times the node of TestNodeMovesBetweenHubsMidStream moves")

func TestNodeMovesBetweenHubsMidStream(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	cfg := check.Config{Seed: 3, Rate: 200, Nodes: 1, MoveEvery: 15 * time.Millisecond, Enough: func(p check.Progress) bool { return p.Moves >= *moves }}
	report := w.check(cfg, nil)
	var replaced float64
	for _, h := range w.hubs {
		n, err := rig.Metric(h.Metrics, `farhub_closes_total{reason="replaced"`)
		must(t, err)
		replaced += n
	}
	if report.Unsure+report.Overtaken+report.SetAside > 0 {
		t.Errorf("the moves made %d sends fail, %d arrive out of order and %d be set aside", report.Unsure, report.Overtaken, report.SetAside)
	}
	if int(replaced) < report.Moves {
		t.Errorf("the hubs closed %v old sockets as replaced, after %d moves", replaced, report.Moves)
	}
}

// What is written to a link that has silently died times out again and again, and must still arrive first.
func TestOrderSurvivesADeadLink(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	report := w.check(check.Config{Seed: 7, Rate: 200}, func() error {
		closed := func() bool {
			n, _ := rig.Metric(w.hubs[0].Metrics, `farhub_closes_total{reason="keepalive_timeout"`)
			return n >= 12
		}
		w.doors[0].cut.Add(1)
		defer w.doors[0].cut.Add(-1)
		err := w.until("the hub gives the links up", closed)
		w.doors[0].halfOpen(true) // so that what was held up never comes out
		return err
	})
	if report.Overtaken > 0 {
		t.Errorf("%d entries arrived out of order", report.Overtaken)
	}
}

func TestRestartEverythingWithBacklog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.check(check.Config{Seed: 4, Rate: 1000}, func() error {
		kill(w.replicas()...)
		before := w.accepted.Load()
		err := w.until("there is a backlog", func() bool { return w.accepted.Load() > before+3000 })
		kill(w.servers()...)
		return errors.Join(err, start(append(w.replicas(), w.servers()...)...))
	})
}

func TestEdgesStayConnectedWhileNATSRestarts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 2)
	w.check(check.Config{Seed: 5, Rate: 300}, func() error {
		closes := func() float64 {
			a, _ := rig.Metric(w.hubs[0].Metrics, "farhub_closes_total")
			b, _ := rig.Metric(w.hubs[1].Metrics, "farhub_closes_total")
			return a + b
		}
		before := closes()
		kill(w.servers()...)
		if err := errors.Join(start(w.servers()...), w.delivering(w.hubs...)); err != nil || closes() == before {
			return err
		}
		return fmt.Errorf("the hubs closed %v connections", closes()-before)
	})
}

// With every disk full there is no majority to fall back on, so sends must fail, and none that did not may be lost.
func TestEveryDiskFull(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1, func(s *rig.Server) { ownDisk(t, s) })
	w.check(check.Config{Seed: 6, Rate: 300}, func() (err error) {
		for _, s := range w.nats.Servers {
			err = errors.Join(err, fillDisk(s))
		}
		err = errors.Join(err, w.until("the hub says that it is not ready", func() bool { _, err := rig.Get(w.hubs[0].Ready); return err != nil }))
		kill(w.servers()...)
		for _, s := range w.nats.Servers {
			err = errors.Join(err, growDisk(s))
		}
		return errors.Join(err, start(w.servers()...))
	})
}
