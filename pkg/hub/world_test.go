package hub_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a real NATS server, two hubs and a sender.
type world struct {
	*testing.T
	*dispatch.Client
	ctx     context.Context
	url     string
	over    string
	hubs    []*hub.Local
	metrics *prometheus.Registry // of the first hub
	log     lockedBuffer         // of every hub
	token   string
}

type lockedBuffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

// onBoth runs a test over each transport.
func onBoth(t *testing.T, cfg hub.Config, test func(*world)) {
	t.Parallel()
	for _, over := range []string{transport.WebSocket, transport.QUIC} {
		t.Run(over, func(t *testing.T) {
			w := newWorld(t, cfg)
			w.over = over
			test(w)
		})
	}
}

func newWorld(t *testing.T, cfg hub.Config) *world {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	t.Cleanup(cancel)
	w := &world{T: t, ctx: ctx, url: brokertest.Server(t), metrics: prometheus.NewRegistry()}
	first := cfg
	first.Metrics = w.metrics
	w.addHub(first)
	w.addHub(cfg)
	w.Client = got(dispatch.Connect(ctx, dispatch.Config{URL: w.url}))(w)
	t.Cleanup(w.Close)
	w.token = got(w.CreateToken(ctx, dispatch.TokenSpec{}))(w)
	return w
}

// got unwraps a result that must not be an error.
func got[T any](v T, err error) func(*world) T {
	return func(w *world) T {
		w.Helper()
		w.must(err)
		return v
	}
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) addHub(cfg hub.Config) *hub.Local {
	cfg.Log = slog.New(slog.NewTextHandler(&w.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	h := got(hub.StartLocal(w.ctx, w.url, cfg, nil))(w)
	w.Cleanup(func() { w.must(h.Stop()) })
	w.hubs = append(w.hubs, h)
	return h
}

func (w *world) addr(i int) string {
	if w.over == transport.QUIC {
		return w.hubs[i].QUIC
	}
	return w.hubs[i].WebSocket
}

// node is a running pkg/edge client.
type node struct {
	*edge.Client
	messages chan *edge.Message
	ended    chan error
	stop     func()
}

// config fills in the first hub, the token and a handler that accepts everything.
func (w *world) config(cfg edge.Config) edge.Config {
	if cfg.Hubs == nil {
		cfg.Hubs = []string{w.addr(0)}
	}
	if cfg.Enrol == nil {
		cfg.Enrol = []string{w.hubs[1].Enrol}
	}
	if cfg.Token == "" {
		cfg.Token = w.token
	}
	if cfg.OnMessage == nil {
		cfg.OnMessage = func(context.Context, *edge.Message) error { return nil }
	}
	cfg.Log = slog.New(slog.DiscardHandler)
	return cfg
}

func (w *world) start(cfg edge.Config) *node {
	n := &node{messages: make(chan *edge.Message, 10_000), ended: make(chan error, 1)}
	if cfg.OnMessage == nil {
		cfg.OnMessage = func(_ context.Context, m *edge.Message) error { n.messages <- m; return nil }
	}
	n.Client = got(edge.New(w.config(cfg)))(w)
	ctx, cancel := context.WithCancel(w.ctx)
	var wg sync.WaitGroup
	wg.Go(func() { n.ended <- n.Run(ctx) })
	n.stop = func() { cancel(); wg.Wait() }
	w.Cleanup(n.stop)
	return n
}

// join starts a node and waits until it can be called.
func (w *world) join(cfg edge.Config) *node {
	w.Helper()
	up := make(chan struct{})
	once := sync.OnceFunc(func() { close(up) })
	cfg.OnConnect = func(string) { once() }
	n := w.start(cfg)
	select {
	case <-up:
	case err := <-n.ended:
		w.Fatalf("%s did not connect: %v", cfg.Node, err)
	}
	return n
}

func receive[T any](w *world, from <-chan T) (v T) {
	w.Helper()
	select {
	case v = <-from:
	case <-w.ctx.Done():
		w.Fatal("nothing came")
	}
	return v
}

func (w *world) enrol(name, token string) (*tls.Config, error) {
	return got(edge.New(w.config(edge.Config{Node: name, Token: token})))(w).Enrol(w.ctx)
}

// dial connects with no client in between, so the test sees and sends each frame.
func (w *world) dial(i int, creds *tls.Config, hello wire.Hello) (transport.Conn, error) {
	conn, _, err := transport.Dial(w.ctx, w.addr(i), creds, hello)
	if err == nil {
		hangUp := func() { conn.Close(&wire.CloseError{Reason: wire.ReasonClosed}) }
		context.AfterFunc(w.ctx, hangUp)
		w.Cleanup(hangUp)
	}
	return conn, err
}

func native(name string) wire.Hello {
	return wire.Hello{Node: name, Protocol: wire.Protocol, Window: 8}
}

func (w *world) raw(hello wire.Hello) transport.Conn {
	w.Helper()
	return got(w.dial(0, got(w.enrol(hello.Node, ""))(w), hello))(w)
}

func (w *world) expectReason(err error, want wire.Reason) {
	if w.Helper(); err == nil || transport.AsClose(err, "none").Reason != want {
		w.Fatalf("got %v, want %s", err, want)
	}
}

func (w *world) expectClose(conn transport.Conn, want wire.Reason) {
	w.Helper()
	_, err := conn.Read()
	for err == nil {
		_, err = conn.Read()
	}
	w.expectReason(err, want)
}

func (w *world) send(name string, m dispatch.Message) dispatch.Receipt {
	w.Helper()
	return got(w.Send(w.ctx, name, m))(w)
}

func (w *world) sendMany(name string, n, size int) (last dispatch.Receipt) {
	var wg sync.WaitGroup
	wg.Add(n)
	for i := range n {
		w.SendAsync(w.ctx, name, dispatch.Message{Resource: fmt.Sprint(i), Body: make([]byte, size)}, func(r dispatch.Receipt, err error) {
			if last = r; err != nil {
				w.Error(err)
			}
			wg.Done()
		})
	}
	wg.Wait()
	return last
}

func (w *world) expectOutcome(r dispatch.Receipt, want dispatch.Outcome) {
	w.Helper()
	if outcome := got(w.Wait(w.ctx, r))(w); outcome != want {
		w.Fatalf("entry %d is %s, want %s", r.Seq, outcome, want)
	}
}

// status waits until a node's queue is as wanted.
func (w *world) status(name, what string, ok func(*dispatch.Queue) bool) {
	w.Helper()
	rig.Eventually(w, what, func() error {
		if q := got(w.Queue(w.ctx, name, 10))(w); !ok(q) {
			return fmt.Errorf("%+v", q)
		}
		return nil
	})
}

// counted waits until a series of the first hub is above zero.
func (w *world) counted(name, labelValue string) {
	w.Helper()
	rig.Eventually(w, name, func() error {
		for _, family := range got(w.metrics.Gather())(w) {
			for _, m := range family.GetMetric() {
				matches := labelValue == ""
				for _, label := range m.GetLabel() {
					matches = matches || label.GetValue() == labelValue
				}
				if family.GetName() == name && matches && m.GetCounter().GetValue()+m.GetGauge().GetValue() > 0 {
					return nil
				}
			}
		}
		return fmt.Errorf("nothing is counted for %q", labelValue)
	})
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.ctx, d)
	w.Cleanup(cancel)
	return ctx
}
