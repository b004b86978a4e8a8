//go:build linux

package faults

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// link relays TCP and UDP on loopback, as a network path that a test can damage.
type link struct {
	addr, target string
	// Each counts the faults that want it, since faults overlap.
	cut, slow, lossy atomic.Int32

	ctx   context.Context
	tasks sync.WaitGroup
	mu    sync.Mutex
	flows map[*flow]bool
}

// flow is one connection. Once it is forgotten, nothing crosses it, and an end that is still open is not told.
type flow struct {
	ends      []io.Closer
	forgotten atomic.Bool
}

func newLink(t *testing.T, target string) *link {
	l := &link{addr: rig.FreeAddr(t), target: target, ctx: t.Context(), flows: map[*flow]bool{}}
	tcp, err := net.Listen("tcp", l.addr)
	must(t, err)
	udp, err := net.ListenPacket("udp", l.addr)
	must(t, err)
	t.Cleanup(func() { _, _ = tcp.Close(), udp.Close(); l.tasks.Wait() })
	l.tasks.Go(func() { l.relayUDP(udp) })
	l.tasks.Go(func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			l.tasks.Go(func() { l.relayTCP(conn) })
		}
	})
	return l
}

// halfOpen forgets every connection, as a NAT does, and resets the dialling end or the other.
func (l *link) halfOpen(dialler bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for f := range l.flows {
		if f.forgotten.Swap(true) || len(f.ends) == 1 {
			continue
		} else if dialler {
			_ = f.ends[0].Close()
		} else {
			_ = f.ends[1].Close()
		}
	}
}

func (l *link) track(ends ...io.Closer) (f *flow, end func()) {
	f = &flow{ends: ends}
	stop := context.AfterFunc(l.ctx, f.close)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flows[f] = true
	return f, func() {
		stop()
		f.close()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.flows, f)
	}
}

func (f *flow) close() {
	for _, end := range f.ends {
		_ = end.Close()
	}
}

func (l *link) waitWhileCut() {
	for l.cut.Load() > 0 && broker.Sleep(l.ctx, 20*time.Millisecond) {
	}
}

func (l *link) delay() time.Duration {
	if l.slow.Load() == 0 {
		return 0
	}
	return 20*time.Millisecond + rand.N(100*time.Millisecond)
}

func (l *link) drops() bool { return l.lossy.Load() > 0 && rand.N(10) == 0 }

func (l *link) relayTCP(from net.Conn) {
	l.waitWhileCut()
	to, err := net.Dial("tcp", l.target)
	if err != nil {
		_ = from.Close()
		return
	}
	f, end := l.track(from, to)
	defer end()
	var back sync.WaitGroup
	back.Go(func() { l.pump(f, from, to) })
	l.pump(f, to, from)
	back.Wait()
}

// pump shows loss as TCP does: as a wait for the retransmission, and now and then as a reset. What was sent into a
// cut comes out when it heals, however late.
func (l *link) pump(f *flow, to, from net.Conn) {
	buf := make([]byte, 128<<10)
	for {
		n, err := from.Read(buf)
		wait := l.delay()
		if l.drops() {
			if wait += 200 * time.Millisecond; rand.N(20) == 0 {
				n, err = n/2, net.ErrClosed
			}
		}
		if wait > 0 {
			broker.Sleep(l.ctx, wait)
		}
		if l.waitWhileCut(); !f.forgotten.Load() {
			if _, writeErr := to.Write(buf[:n]); (err != nil || writeErr != nil) && !f.forgotten.Load() {
				f.close()
			}
		}
		if err != nil {
			return
		}
	}
}

func (l *link) relayUDP(front net.PacketConn) {
	type route struct {
		*flow
		back net.Conn
	}
	var routes sync.Map
	for buf := make([]byte, 2048); ; {
		n, from, err := front.ReadFrom(buf)
		if err != nil {
			return
		}
		found, ok := routes.Load(from.String())
		if !ok {
			back, err := net.Dial("udp", l.target)
			if err != nil {
				continue
			}
			f, end := l.track(back)
			found = route{f, back}
			routes.Store(from.String(), found)
			l.tasks.Go(func() {
				defer routes.Delete(from.String())
				defer end()
				for buf := make([]byte, 2048); back.SetReadDeadline(time.Now().Add(time.Minute)) == nil; {
					n, err := back.Read(buf)
					if err != nil {
						return
					}
					l.carry(f, buf[:n], func(packet []byte) { _, _ = front.WriteTo(packet, from) })
				}
			})
		}
		r := found.(route)
		l.carry(r.flow, buf[:n], func(packet []byte) { _, _ = r.back.Write(packet) })
	}
}

// carry delays each packet by itself, which also reorders them.
func (l *link) carry(f *flow, packet []byte, deliver func([]byte)) {
	switch wait := l.delay(); {
	case l.cut.Load() > 0, f.forgotten.Load(), l.drops():
	case wait == 0:
		deliver(packet)
	default:
		packet = slices.Clone(packet)
		time.AfterFunc(wait, func() { deliver(packet) })
	}
}
