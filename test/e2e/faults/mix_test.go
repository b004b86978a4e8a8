//go:build linux

package faults

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/check"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var (
	seed     = flag.Uint64("seed", 1, "fixes the faults and the sends of TestMix")
	faults   = flag.Int("faults", 0, "deal at least this many faults, some of them for 45 seconds; by default, each kind once")
	messages = flag.Int("messages", 0, "go on until this many sends are accepted")
	rate     = flag.Int("rate", 200, "sends a second")
	giveUp   = flag.Duration("give-up", time.Hour, "stop short of -faults and -messages after this long, judge what there is, and fail")
	only     = flag.String("only", "", "deal only the faults with these names, separated by commas")
)

func TestMix(t *testing.T) {
	t.Parallel()
	disks := 0
	w := newWorld(t, 3, func(s *rig.Server) {
		if disks++; disks == 1 {
			ownDisk(t, s)
		}
	})
	s := w.newSource(2)
	n := &nemesis{w: w, seed: *seed, long: *faults > 0}
	for _, lane := range w.lanes() {
		lane = slices.DeleteFunc(lane, func(f fault) bool { return *only != "" && !slices.Contains(strings.Split(*only, ","), f.name) })
		if len(lane) > 0 {
			n.lanes = append(n.lanes, lane)
		}
	}
	if len(n.lanes) == 0 {
		t.Fatalf("no fault is called %q", *only)
	}

	cfg := check.Config{Seed: *seed, Rate: *rate, MoveEvery: 20 * time.Second, Settle: 3 * time.Minute}
	w.check(cfg, func() error {
		ctx, stop := context.WithCancel(t.Context())
		var counting sync.WaitGroup
		defer func() { stop(); counting.Wait() }()
		counting.Go(func() { s.count(ctx) })
		deadline := time.Now().Add(*giveUp)
		enough := func(dealt int) bool { return dealt >= *faults && w.accepted.Load() >= int64(*messages) }
		if err := n.run(func(dealt int) bool { return enough(dealt) || time.Now().After(deadline) }); err != nil || enough(n.total) {
			return err
		}
		return fmt.Errorf("gave up after %s", *giveUp)
	})
	t.Logf("%d faults: %v; the Rollout changed %d times", n.total, n.dealt, s.held["site-0"].Load())
	if s.converge(1e9); s.wentBack.Load() > 0 {
		t.Errorf("a node went back to an older version of the Rollout %d times", s.wentBack.Load())
	}
}
