package check_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/pkg/broker/brokertest"
	"github.com/farhub-io/farhub/pkg/check"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flaw is how a broken hub treats one connection's envelopes. It returns what the edge gets in place of each.
type flaw func(e *wire.Envelope, ack func()) []*wire.Envelope

// brokenHub ends the edges' TLS with the install's own CA and passes everything to a real hub, through a flaw.
func brokenHub(t *testing.T, ca *identity.CA, realHub string, newFlaw func() flaw) string {
	cert, err := ca.ServerCert([]string{"127.0.0.1"})
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)

	var tasks sync.WaitGroup
	t.Cleanup(tasks.Wait)
	pass := func(from, to transport.Conn, change flaw) {
		defer to.Close(&wire.CloseError{Reason: wire.ReasonLinkLost})
		for e, err := from.Read(); err == nil; e, err = from.Read() {
			_ = to.Write(change(e, func() { _ = from.Write(e.Reply(wire.Quote("OK"))) })...)
		}
	}
	server := &transport.Server{
		TLS:        &tls.Config{Certificates: []tls.Certificate{*cert}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: ca.Pool()},
		Handshakes: rate.NewLimiter(rate.Inf, 1), Welcome: wire.Welcome{KeepaliveMS: 30_000}, WriteTimeout: time.Minute,
		Admit: func(ctx context.Context, peer transport.Peer) (func(transport.Conn), error) {
			leaf, err := ca.Sign(identity.Template(peer.Cert.Subject, x509.ExtKeyUsageClientAuth, time.Hour), key.Public())
			if err != nil {
				return nil, err
			}
			config := &tls.Config{RootCAs: ca.Pool(), Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}}}
			up, _, err := transport.Dial(ctx, realHub, config, peer.Hello)
			return func(down transport.Conn) {
				if down == nil {
					up.Close(&wire.CloseError{Reason: wire.ReasonLinkLost})
					return
				}
				tasks.Go(func() { pass(up, down, newFlaw()) })
				tasks.Go(func() { pass(down, up, honest) })
			}, err
		},
	}
	tasks.Go(func() { _ = server.ServeWebSocket(t.Context(), listener, slog.New(slog.DiscardHandler)) })
	return listener.Addr().String()
}

func honest(e *wire.Envelope, _ func()) []*wire.Envelope { return []*wire.Envelope{e} }

// on applies a flaw to every third envelope of one kind.
func on(kind wire.Kind, broken flaw) func() flaw {
	return func() flaw {
		n := 0
		return func(e *wire.Envelope, ack func()) []*wire.Envelope {
			if e.Meta.Kind == kind {
				if n++; n%3 == 0 {
					return broken(e, ack)
				}
			}
			return honest(e, ack)
		}
	}
}

func swallow(_ *wire.Envelope, ack func()) []*wire.Envelope { ack(); return nil }
func twice(e *wire.Envelope, _ func()) []*wire.Envelope     { return []*wire.Envelope{e, e} }

// withCopy also sends a changed copy.
func withCopy(change func(*wire.Envelope)) flaw {
	return func(e *wire.Envelope, _ func()) []*wire.Envelope {
		other := *e
		change(&other)
		return []*wire.Envelope{e, &other}
	}
}

// swapFirstTwo needs no Meta, so it works on a stock edge too.
func swapFirstTwo() flaw {
	var first *wire.Envelope
	done := false
	return func(e *wire.Envelope, ack func()) []*wire.Envelope {
		if done || e.Route.Resource != "check/message/m" {
			return honest(e, ack)
		} else if first == nil {
			first = e
			return nil
		}
		done = true
		return []*wire.Envelope{e, first}
	}
}

func replayOldState() flaw {
	oldest := map[string]*wire.Envelope{}
	return func(e *wire.Envelope, ack func()) []*wire.Envelope {
		if old := oldest[e.Route.Resource]; old != nil {
			return []*wire.Envelope{e, old}
		} else if e.Header.ResourceVersion != "" {
			oldest[e.Route.Resource] = e
		}
		return honest(e, ack)
	}
}

type deployment struct {
	hub    *hub.Local
	client *dispatch.Client
}

func deploy(t *testing.T) deployment {
	url := brokertest.Server(t)
	h, err := hub.StartLocal(t.Context(), url, hub.Config{}, nil)
	must(t, err)
	t.Cleanup(func() { must(t, h.Stop()) })
	client, err := dispatch.Connect(t.Context(), dispatch.Config{URL: url})
	must(t, err)
	t.Cleanup(client.Close)
	return deployment{h, client}
}

func (d deployment) config(hubs ...string) check.Config {
	return check.Config{
		Senders: []*dispatch.Client{d.client}, Hubs: hubs, Enrol: []string{d.hub.Enrol}, Nodes: 3, Seed: 1,
		// Most of the load must find the edges connected, however slowly they start.
		Enough: func(p check.Progress) bool { return p.Arrived >= 600 || p.Sent >= 20_000 },
	}
}

func TestEachFlawIsCaughtAndCountedApart(t *testing.T) {
	for _, c := range []struct {
		name, want string
		flaw       func() flaw
	}{
		{"none", "", func() flaw { return honest }},
		{"acks a message itself", "lost", on(wire.KindMessage, swallow)},
		{"acks state itself", "lost", on(wire.KindState, swallow)},
		{"invents a message", "unknown", on(wire.KindMessage, withCopy(func(e *wire.Envelope) { e.Header.ID = wire.NewID() }))},
		{"alters a body", "unknown", on(wire.KindMessage, withCopy(func(e *wire.Envelope) { e.Body = e.Body[1:] }))},
		{"answers a call itself", "unknown", on(wire.KindCall, swallow)},
		{"writes a message twice", "duplicated", on(wire.KindMessage, twice)},
		{"makes a call twice", "duplicated", on(wire.KindCall, twice)},
		{"queues a message twice", "duplicated", on(wire.KindMessage, withCopy(func(e *wire.Envelope) { e.Meta.Seq-- }))},
		{"swaps two messages", "reordered", swapFirstTwo},
		{"replays old state", "stale", replayOldState},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			d := deploy(t)
			ca, err := identity.LoadCA(t.Context(), d.client.Conn())
			must(t, err)
			report, err := check.Run(t.Context(), d.config(brokenHub(t, ca, d.hub.WebSocket, c.flaw)))
			must(t, err)
			for _, v := range report.Verdicts() {
				if (v.Count > 0) != (v.Name == c.want) {
					t.Errorf("%d %s: %q", v.Count, v.Name, v.Examples)
				}
			}
			if (report.Err() == nil) != (c.want == "") {
				t.Errorf("the report's error is %v", report.Err())
			}
		})
	}
}

func TestQueueThatNeverEmptiesIsStuck(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	cfg := d.config(deadEnd(t))
	cfg.Settle, cfg.Enough = 10*time.Second, func(p check.Progress) bool { return p.Sent >= 300 }
	report, err := check.Run(t.Context(), cfg)
	if must(t, err); report.Stuck.Count != cfg.Nodes || report.Lost.Count != report.Accepted || report.Err() == nil {
		t.Errorf("with no hub to reach, the report is %+v", report)
	}
}

// deadEnd hangs up on whoever connects.
func deadEnd(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestCheckLeavesNoNodeOrTokenBehind(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	_, err := d.client.Send(t.Context(), "bystander", dispatch.Message{Resource: "r"})
	must(t, err)
	report, err := check.Run(t.Context(), d.config(d.hub.WebSocket, d.hub.QUIC))
	must(t, err)
	if must(t, report.Err()); report.Answered == 0 || report.Accepted != report.Delivered+report.Superseded {
		t.Errorf("the report is %+v", report)
	}
	nodes, err := d.client.Nodes(t.Context())
	must(t, err)
	tokens, err := d.client.Tokens(t.Context())
	if must(t, err); len(nodes) != 1 || nodes[0].Backlog.Pending != 1 || len(tokens) != 0 {
		t.Errorf("left %+v and %+v; want only the bystander, untouched", nodes, tokens)
	}
}
