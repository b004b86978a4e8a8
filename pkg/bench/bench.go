// Package bench measures a Farhub deployment, and the design that a new fleet would otherwise pick, end to end: real
// edges over mutual TLS, in the calling process, with a sender beside them.
package bench

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// System is a way to get messages to nodes, which are numbered from 0.
type System interface {
	// Connect connects every node, and returns when they all are. Each calls receive and then acks.
	Connect(ctx context.Context, receive func(body []byte)) error
	Disconnect()
	// Send calls done once the message is stored. It may wait for room.
	Send(ctx context.Context, node int, body []byte, done func(error))
	// Settle returns once the acks of what has been received are stored.
	Settle(ctx context.Context) error
}

// Load drives a System.
type Load struct {
	System
	Nodes int
	// Servers are counted for CPU and memory, if they are on this machine.
	Servers Processes

	received  atomic.Int64
	arrived   chan struct{}
	mu        sync.Mutex
	latencies []time.Duration // recorded while not nil
}

// outstandingBytes bounds what has been sent and not received, the same for every System.
const outstandingBytes = 96 << 20

var epoch = time.Now()

// payloads returns a maker of bodies that do not compress away, and that start with the time.
func payloads(size int) func() []byte {
	random := make([]byte, size+8)
	_, _ = rand.Read(random)
	text := base64.StdEncoding.AppendEncode(nil, random)
	pool := make([]byte, 0, 1<<20+len(text))
	for len(pool) < cap(pool)-len(text) {
		pool = append(pool, rand.Text()...)
	}
	pool = append(pool, text...)
	var offset atomic.Int64
	return func() []byte {
		at := int(offset.Add(int64(size)+1) % (1 << 20))
		body := slices.Clone(pool[at : at+max(size, 8)])
		binary.BigEndian.PutUint64(body, uint64(time.Since(epoch)))
		return body
	}
}

func (l *Load) receive(body []byte) {
	l.mu.Lock()
	if l.latencies != nil && len(body) >= 8 {
		l.latencies = append(l.latencies, time.Since(epoch)-time.Duration(binary.BigEndian.Uint64(body)))
	}
	l.mu.Unlock()
	l.received.Add(1)
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

// Join connects the nodes, and returns how long that took.
func (l *Load) Join(ctx context.Context) (time.Duration, error) {
	if l.arrived == nil {
		l.arrived = make(chan struct{}, 1)
	}
	start := time.Now()
	err := l.Connect(ctx, l.receive)
	return time.Since(start), err
}

// await waits until n messages have been received in all, and fails if they stop coming.
func (l *Load) await(ctx context.Context, n int64) error {
	for l.received.Load() < n {
		select {
		case <-l.arrived:
		case <-time.After(time.Minute):
			return fmt.Errorf("%d messages have not arrived, and none has for a minute", n-l.received.Load())
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// send goes round the nodes for as long as next allows, and returns how many it sent once they are all stored.
func (l *Load) send(ctx context.Context, size int, next func(sent int) (bool, error)) (sent int, err error) {
	var stored sync.WaitGroup
	sending, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	done := func(err error) {
		if err != nil {
			fail(err)
		}
		stored.Done()
	}
	for body := payloads(size); sending.Err() == nil; sent++ {
		var more bool
		if more, err = next(sent); !more || err != nil {
			break
		}
		stored.Add(1)
		l.Send(ctx, sent%l.Nodes, body(), done)
	}
	stored.Wait()
	return sent, errors.Join(err, context.Cause(sending))
}

// Rate is the result of Throughput.
type Rate struct {
	PerSecond float64
	// ServerCPU and ClientCPU are for each message. The client is this process: the sender and every edge.
	ServerCPU, ClientCPU time.Duration
}

// Throughput sends as fast as it can for a time. The clock stops when the last ack is stored.
func (l *Load) Throughput(ctx context.Context, size int, d time.Duration) (Rate, error) {
	self := Processes{os.Getpid()}
	base, start, servers, client := l.received.Load(), time.Now(), l.Servers.Usage(), self.Usage()
	// No node gets near its quota, and a slow system is not left with minutes of backlog.
	room := min(outstandingBytes/int64(size+256), 20_000*int64(l.Nodes))
	sent, err := l.send(ctx, size, func(sent int) (bool, error) {
		allowed := min(room, 2048+4*(l.received.Load()-base))
		return time.Since(start) < d, l.await(ctx, base+int64(sent)-allowed)
	})
	if err == nil {
		err = l.await(ctx, base+int64(sent))
	}
	if err == nil {
		err = l.Settle(ctx)
	}
	n := time.Duration(max(sent, 1))
	return Rate{float64(sent) / time.Since(start).Seconds(), (l.Servers.Usage().CPU - servers.CPU) / n, (self.Usage().CPU - client.CPU) / n}, err
}

// Latency sends at a fixed rate, and times each message from the start of its send to its receipt.
func (l *Load) Latency(ctx context.Context, size, perSecond int, d time.Duration) (p50, p99 time.Duration, err error) {
	l.mu.Lock()
	l.latencies = []time.Duration{}
	l.mu.Unlock()
	base, start := l.received.Load(), time.Now()
	sent, err := l.send(ctx, size, func(sent int) (bool, error) {
		due := time.Duration(sent) * time.Second / time.Duration(perSecond)
		time.Sleep(time.Until(start.Add(due)))
		return due < d, nil
	})
	if err == nil {
		err = errors.Join(l.await(ctx, base+int64(sent)), l.Settle(ctx))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p50, p99 = percentiles(l.latencies)
	l.latencies = nil
	return p50, p99, err
}

// Reconnect disconnects every node and stores a message for each. It returns how long it takes, from when they all
// start to dial, until each has its message.
func (l *Load) Reconnect(ctx context.Context, size int) (time.Duration, error) {
	l.Disconnect()
	time.Sleep(2 * time.Second) // for the servers to finish with the closes
	base := l.received.Load()
	if _, err := l.send(ctx, size, func(sent int) (bool, error) { return sent < l.Nodes, nil }); err != nil {
		return 0, err
	}
	start := time.Now()
	_, err := l.Join(ctx)
	if err == nil {
		err = l.await(ctx, base+int64(l.Nodes))
	}
	return time.Since(start), err
}

func percentiles(times []time.Duration) (p50, p99 time.Duration) {
	if len(times) == 0 {
		return 0, 0
	}
	slices.Sort(times)
	return times[len(times)/2], times[len(times)*99/100]
}

// Each runs do for 0 to n-1, a number at a time.
func Each(ctx context.Context, n, atOnce int, do func(ctx context.Context, i int) error) error {
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(atOnce)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		g.Go(func() error { return do(ctx, i) })
	}
	return g.Wait()
}

// Timing is the result of Repeat.
type Timing struct {
	PerSecond float64
	P50, P99  time.Duration
}

// Repeat has some workers each do something over and over, for a time.
func Repeat(ctx context.Context, workers int, d time.Duration, do func(ctx context.Context, worker int) error) (Timing, error) {
	times, start := make([][]time.Duration, workers), time.Now()
	err := Each(ctx, workers, workers, func(ctx context.Context, i int) error {
		for began := time.Now(); began.Sub(start) < d; began = time.Now() {
			if err := do(ctx, i); err != nil {
				return err
			}
			times[i] = append(times[i], time.Since(began))
		}
		return nil
	})
	all := slices.Concat(times...)
	t := Timing{PerSecond: float64(len(all)) / time.Since(start).Seconds()}
	t.P50, t.P99 = percentiles(all)
	return t, err
}
