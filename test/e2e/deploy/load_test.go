package deploy_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

// load sends numbered messages to a few edges without pause, and remembers which were accepted and which arrived.
type load struct {
	t     *testing.T
	edges []*edge.Client
	stop  func()

	mu       sync.Mutex
	accepted []string
	arrived  map[string]bool
}

const loadNodes = 20

func loadNode(i int) string { return "load-" + strconv.Itoa(i) }

// startLoad has the first node use QUIC, and the rest the balancer.
func startLoad(s *stack, client *dispatch.Client, token string) *load {
	ctx, cancel := context.WithCancel(s.t.Context())
	var senders sync.WaitGroup
	l := &load{t: s.t, arrived: map[string]bool{}, stop: func() { cancel(); senders.Wait() }}
	s.t.Cleanup(l.stop)
	for i := range loadNodes {
		node, hubs := loadNode(i), []string{s.addr["FARHUB_WS"]}
		if i == 0 {
			hubs = s.quic
		}
		l.edges = append(l.edges, rig.Edge(s.t, edge.Config{
			Node: node, Token: token, Hubs: hubs, Enrol: []string{s.addr["FARHUB_ENROL"]}, Log: slog.New(slog.DiscardHandler),
			OnCall: func(_ context.Context, m *edge.Message) ([]byte, error) { return m.Body, nil },
			OnMessage: func(_ context.Context, m *edge.Message) error {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.arrived[node+"/"+string(m.Body)] = true
				return nil
			},
		}))
		senders.Go(func() {
			for n := 0; n < 10_000 && broker.Sleep(ctx, 400*time.Millisecond); n++ {
				body := strconv.Itoa(n)
				if _, err := client.Send(ctx, node, dispatch.Message{Resource: "job", Body: []byte(body)}); err == nil {
					l.mu.Lock()
					l.accepted = append(l.accepted, node+"/"+body)
					l.mu.Unlock()
				}
			}
		})
	}
	return l
}

// flows waits until more has been accepted, and then until all that was accepted by then has arrived.
func (l *load) flows() {
	l.t.Helper()
	l.mu.Lock()
	target := len(l.accepted) + loadNodes
	l.mu.Unlock()
	l.awaitFirst(target)
}

func (l *load) finish() {
	l.t.Helper()
	l.stop()
	l.awaitFirst(len(l.accepted))
	l.t.Logf("%d messages were accepted, and each of them arrived", len(l.accepted))
}

func (l *load) awaitFirst(n int) {
	l.t.Helper()
	await(l.t, "delivery", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.accepted) < n {
			return fmt.Errorf("only %d of %d sends were accepted", len(l.accepted), n)
		}
		for _, message := range l.accepted[:n] {
			if !l.arrived[message] {
				return fmt.Errorf("%s was accepted and has not arrived", message)
			}
		}
		return nil
	})
}
