//go:build linux

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

// fault breaks something, mends it, and returns once it works again.
type fault struct {
	name string
	run  func(*dice) error
}

// dice makes a lane's choices, so a seed fixes each lane's faults, targets and lengths. How lanes overlap is up to timing.
type dice struct {
	*rand.Rand
	w *world
	// long lets some faults outlast every timeout in the product.
	long bool
}

func pick[T any](d *dice, from []T) T { return from[d.IntN(len(from))] }

// hold lets a fault last for about so many seconds.
func (d *dice) hold(seconds float64) {
	if seconds *= 0.5 + d.Float64(); d.long && d.IntN(15) == 0 {
		seconds = 45
	}
	d.w.sleep(time.Duration(seconds * float64(time.Second)))
}

func (d *dice) crash(processes ...*rig.Process) error {
	kill(processes...)
	d.hold(2)
	return start(processes...)
}

func (d *dice) pause(p *rig.Process) error {
	p.Signal(syscall.SIGSTOP)
	d.hold(8)
	p.Signal(syscall.SIGCONT)
	return ready(p)
}

// skew leaves the process with a wrong clock until its next turn.
func (d *dice) skew(p *rig.Process, original, dir string) (err error) {
	kill(p)
	if p.Path, err = skewed(original, dir, pick(d, []time.Duration{-10 * time.Minute, -20 * time.Second, 20 * time.Second, 2 * time.Hour})); err != nil {
		return err
	}
	return start(p)
}

func (d *dice) impair(seconds float64, how func(*link) *atomic.Int32, links []*link) {
	for _, l := range links {
		how(l).Add(1)
		defer how(l).Add(-1)
	}
	d.hold(seconds)
}

func cut(l *link) *atomic.Int32   { return &l.cut }
func slow(l *link) *atomic.Int32  { return &l.slow }
func lossy(l *link) *atomic.Int32 { return &l.lossy }

// processFaults are for one kind of program.
func (w *world) processFaults(kind string, all []*rig.Process) []fault {
	original, dirs := all[0].Path, map[*rig.Process]string{}
	for _, p := range all {
		dirs[p] = w.t.TempDir()
	}
	_, err := skewed(original, dirs[all[0]], 0)
	needs(w.t, "to skew a program's clock", err)
	return []fault{
		{"kill " + kind, func(d *dice) error { return d.crash(pick(d, all)) }},
		{"pause " + kind, func(d *dice) error { return d.pause(pick(d, all)) }},
		{"skew " + kind, func(d *dice) error { p := pick(d, all); return d.skew(p, original, dirs[p]) }},
	}
}

// linkFaults are for one kind of path. Each group is the links of one process.
func linkFaults(kind string, groups [][]*link) []fault {
	return []fault{
		{"slow " + kind, func(d *dice) error { d.impair(4, slow, pick(d, groups)); return nil }},
		{"lossy " + kind, func(d *dice) error { d.impair(4, lossy, pick(d, groups)); return nil }},
		{"cut " + kind, func(d *dice) error { d.impair(8, cut, pick(d, groups)); return nil }},
		{"half-open " + kind, func(d *dice) error {
			dialler := d.IntN(2) == 0
			for _, l := range pick(d, groups) {
				l.halfOpen(dialler)
			}
			d.hold(3)
			return nil
		}},
	}
}

// routesOf lists the links between one server and the others.
func (w *world) routesOf(server int) (links []*link) {
	for other := range w.routes {
		if other != server {
			links = append(links, w.routes[server][other], w.routes[other][server])
		}
	}
	return links
}

// partition leaves a hub with only a server that is cut off from the others.
func (w *world) partition(d *dice) error {
	server, uplinks := d.IntN(3), pick(d, w.uplinks)
	d.impair(16, cut, slices.Concat(w.routesOf(server), uplinks[:server], uplinks[server+1:]))
	return nil
}

// fullDisk restarts the server afterwards, as an operator must: NATS stops writing for good when a write fails.
func (w *world) fullDisk(d *dice) error {
	s := w.nats.Servers[0]
	err := fillDisk(s)
	d.hold(4)
	s.Kill()
	return errors.Join(err, growDisk(s), start(s.Process))
}

func (w *world) wipeDisk(d *dice) error {
	s := pick(d, w.nats.Servers)
	s.Kill()
	return errors.Join(wipe(s), start(s.Process))
}

// lanes are lists of faults. Those of a lane come one at a time, and the lanes run side by side. NATS has one lane,
// because three copies promise nothing if a disk is lost while another server is behind.
func (w *world) lanes() [][]fault {
	var doors, uplinks, routes [][]*link
	for i := range w.hubs {
		doors, uplinks, routes = append(doors, w.doors[i:i+1]), append(uplinks, w.uplinks[i][:]), append(routes, w.routesOf(i%3))
	}
	store := slices.Concat(w.processFaults("a server", w.servers()), []fault{
		{"kill the leader", func(d *dice) error { return d.crash(w.busiest().Process) }},
		{"kill every server", func(d *dice) error { return d.crash(w.servers()...) }},
		{"partition", w.partition}, {"full disk", w.fullDisk}, {"wipe a disk", w.wipeDisk},
	}, slices.DeleteFunc(linkFaults("routes", routes), func(f fault) bool { return f.name == "cut routes" }))
	for i, f := range store {
		store[i].run = func(d *dice) error { return errors.Join(f.run(d), ready(w.servers()...)) }
	}
	replicas := w.replicas()
	return [][]fault{
		store, w.processFaults("a hub", replicas[:len(w.hubs)]), w.processFaults("a dispatcher", replicas[len(w.hubs):]),
		linkFaults("edge links", doors), linkFaults("hub links", uplinks),
	}
}

// nemesis deals faults.
type nemesis struct {
	w     *world
	lanes [][]fault
	seed  uint64
	long  bool

	mu    sync.Mutex
	dealt map[string]int
	total int
}

// run shuffles and deals each lane again and again, until every fault has been dealt and there have been enough.
func (n *nemesis) run(enough func(dealt int) bool) error {
	n.dealt = map[string]int{}
	kinds := len(slices.Concat(n.lanes...))
	g, ctx := errgroup.WithContext(n.w.t.Context())
	more := func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		return ctx.Err() == nil && (len(n.dealt) < kinds || !enough(n.total))
	}
	for i, lane := range n.lanes {
		d := &dice{rand.New(rand.NewPCG(n.seed, uint64(i))), n.w, n.long}
		g.Go(func() error {
			for turn := 0; more(); turn++ {
				if turn%len(lane) == 0 {
					d.Shuffle(len(lane), func(a, b int) { lane[a], lane[b] = lane[b], lane[a] })
				}
				if err := n.deal(lane[turn%len(lane)], d); err != nil {
					return err
				}
				// Calm, in which a backlog can drain. Most of NATS's faults stop everything, so a long run spaces those out.
				calm := time.Second + time.Duration(d.Int64N(int64(40*time.Second)))/time.Duration(len(lane))
				if n.long && i == 0 {
					calm *= 7
				} else if n.long {
					calm /= 3
				}
				n.w.sleep(calm)
			}
			return nil
		})
	}
	return g.Wait()
}

func (n *nemesis) deal(f fault, d *dice) error {
	began := time.Now()
	err := f.run(d)
	n.w.t.Logf("%s %s, for %s", began.Format(time.TimeOnly), f.name, time.Since(began).Round(100*time.Millisecond))
	if err != nil {
		return fmt.Errorf("after %q: %w", f.name, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dealt[f.name]++
	n.total++
	return nil
}
