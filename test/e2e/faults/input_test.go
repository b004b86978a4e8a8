//go:build linux

package faults

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/nats-io/nats.go"
	"github.com/quic-go/quic-go"
	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var (
	nested   = []byte(`{"content":` + strings.Repeat("[", 20_000) + "\n")
	cutShort = []byte(`{"header":{"msg_id":"a`)
)

// endless is the start of an envelope, with n bytes of a string that goes on.
func endless(n int) []byte { return append([]byte(`{"content":"`), bytes.Repeat([]byte("x"), n)...) }

// door is one way in to a hub.
type door struct {
	name string
	open func(badNode) (entrance, error)
	// Each of inputs is sent whole on a connection of its own, and the hub's answer must contain refusal.
	inputs  [][]byte
	refusal string
	// trickle is the start of an input that claims to be as large as the door allows.
	trickle []byte
}

// entrance is a connection that is past its handshake.
type entrance struct {
	io.ReadWriter
	closeWrite, close func() error
}

type badNode struct {
	name string
	tls  *tls.Config
}

func webSocketDoor(ctx context.Context, h *rig.Hub) door {
	const whole, fragment, continuation = 0x81, 0x01, 0x00
	frame := func(kind byte, size int, data []byte) []byte { // with a mask of zeros
		return slices.Concat(binary.BigEndian.AppendUint64([]byte{kind, 0xff}, uint64(size)), make([]byte, 4), data)
	}
	large := endless(1 << 20)
	return door{
		name: "WebSocket", refusal: "\x88", // a close frame
		inputs: [][]byte{
			frame(whole, 1<<40, nil), frame(whole, len(nested), nested), frame(whole, len(cutShort), cutShort),
			append(frame(fragment, len(large), large), frame(continuation, wire.MaxFrame, nil)...),
		},
		trickle: frame(whole, wire.MaxFrame, cutShort),
		open: func(n badNode) (entrance, error) {
			ws, response, err := (&websocket.Dialer{TLSClientConfig: n.tls}).DialContext(ctx, "wss://"+h.WS, http.Header{"node_id": {n.name}})
			if err != nil {
				return entrance{}, err
			}
			conn := ws.NetConn().(*tls.Conn)
			return entrance{conn, conn.CloseWrite, conn.Close}, errors.Join(response.Body.Close(), conn.SetDeadline(time.Now().Add(rig.Patience)))
		},
	}
}

func quicDoor(ctx context.Context, h *rig.Hub) door {
	frame := func(size int, data []byte) []byte {
		return append(binary.BigEndian.AppendUint32(nil, uint32(size)), data...)
	}
	return door{
		name: "QUIC", refusal: string(wire.ReasonBadFrame),
		inputs: [][]byte{
			frame(wire.MaxFrame+1, nil), frame(len(nested), nested), frame(len(cutShort), cutShort), frame(wire.MaxFrame, endless(256<<10)),
		},
		trickle: frame(wire.MaxFrame, cutShort),
		open: func(n badNode) (entrance, error) {
			config := n.tls.Clone()
			config.NextProtos = []string{transport.ALPN}
			conn, err := quic.DialAddr(ctx, h.WS, config, &quic.Config{HandshakeIdleTimeout: rig.Patience})
			if err != nil {
				return entrance{}, err
			}
			stream, err := conn.OpenStream()
			if err != nil {
				return entrance{}, err
			}
			hello, _ := json.Marshal(wire.Hello{Node: n.name, Protocol: wire.Protocol, Instance: "bad"})
			if _, err = stream.Write(frame(len(hello), hello)); err == nil {
				_, err = stream.Read(make([]byte, 1)) // the welcome has begun
			}
			return entrance{stream, stream.Close, func() error { return conn.CloseWithError(0, "") }}, err
		},
	}
}

func enrolmentDoor(h *rig.Hub) door {
	request := func(size int, body []byte) []byte {
		return fmt.Appendf(nil, "GET /edge.crt HTTP/1.1\r\nHost: hub\r\nNodeName: n\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", size, body)
	}
	sequences := bytes.Repeat([]byte{0x30, 0x80}, 8000) // each opens another, in ASN.1
	return door{
		name: "enrolment", refusal: "HTTP/1.1 4",
		inputs: [][]byte{
			append([]byte("GET /edge.crt HTTP/1.1\r\nNodeName: "), endless(32<<10)...),
			request(1<<40, endless(32<<10)), request(len(sequences), sequences), request(1000, cutShort),
		},
		trickle: request(1<<40, cutShort),
		open: func(n badNode) (entrance, error) {
			conn, err := tls.Dial("tcp", h.Enrol, n.tls)
			if err != nil {
				return entrance{}, err
			}
			return entrance{conn, conn.CloseWrite, conn.Close}, conn.SetDeadline(time.Now().Add(rig.Patience))
		},
	}
}

func unixDoor(path string) door {
	return door{
		name: "Unix socket", refusal: `"operation":"error"`,
		inputs: [][]byte{endless(2 << 20), nested, cutShort}, trickle: cutShort,
		open: func(badNode) (entrance, error) {
			conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
			if err != nil {
				return entrance{}, err
			}
			return entrance{conn, conn.CloseWrite, conn.Close}, conn.SetDeadline(time.Now().Add(rig.Patience))
		},
	}
}

// refuses sends every input, and checks the answers.
func (d door) refuses(n badNode) error {
	for i, input := range d.inputs {
		e, err := d.open(n)
		if err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
		_, _ = e.Write(input) // the hub need not wait for the end of it
		_ = e.closeWrite()
		answer, err := io.ReadAll(e)
		_ = e.close()
		if errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(fmt.Sprint(string(answer), err), d.refusal) {
			return fmt.Errorf("%s, input %d: answered %.200q, %w", d.name, i, answer, err)
		}
	}
	return nil
}

// sendForeign puts what is not Farhub's on the subjects that a hub hears, some with the headers of the real thing.
func sendForeign(ctx context.Context, nc *nats.Conn, hub, node string) error {
	for _, data := range [][]byte{endless(256 << 10), nested, cutShort} {
		for _, subject := range []string{broker.HubSubject(hub), broker.YieldSubject, broker.LiveSubject(node, broker.LiveRoot), broker.LiveSubject(node, "other")} {
			if err := nc.PublishMsg(&nats.Msg{Subject: subject, Header: nats.Header{"Nats-Sequence": {"999999"}}, Data: data}); err != nil {
				return err
			}
		}
		call := &nats.Msg{Subject: broker.LiveSubject(node, broker.LiveCall), Header: nats.Header{broker.HeaderCall: {wire.NewID()}}, Data: data}
		if answer, err := nc.RequestMsgWithContext(ctx, call); err != nil {
			return err
		} else if failure := answer.Header.Get(broker.HeaderFailure); failure != broker.FailureInvalid {
			return fmt.Errorf("a foreign call's failure is %q", failure)
		}
	}
	return nil
}

func TestBadInputLeavesMemoryFlat(t *testing.T) {
	t.Parallel()
	// A trickling connection holds buffers and TLS state, and nothing like the 21 MiB that it announces.
	const nodes, rounds, perTrickle = 8, 4, 256 << 10
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	n, socket := rig.StartNATS(t, 1), filepath.Join(t.TempDir(), "s")
	h := n.Hubs(1, "--profile", "--unix-socket", socket)[0]
	client, token := n.Client(), n.CLI("token", "create")
	doors := []door{webSocketDoor(ctx, h), quicDoor(ctx, h), enrolmentDoor(h), unixDoor(socket)}
	var bad []badNode
	for i := range nodes {
		name := fmt.Sprint("bad", i)
		config, err := idleEdge(t, h, name, token).Enrol(ctx)
		must(t, err)
		bad = append(bad, badNode{name, config})
	}

	rig.Edge(t, edge.Config{Node: "good", Token: token, OnMessage: func(context.Context, *edge.Message) error { return nil }}, h)
	reachGood := func() error {
		receipt, err := client.Send(ctx, "good", dispatch.Message{Key: "k"})
		if err == nil {
			_, err = client.Wait(ctx, receipt)
		}
		return err
	}
	must(t, reachGood())
	good, err := client.Node(ctx, "good")
	must(t, err)

	round := func() {
		var g errgroup.Group
		for _, node := range bad {
			g.Go(func() (err error) {
				for _, d := range doors {
					err = errors.Join(err, d.refuses(node))
				}
				return errors.Join(err, sendForeign(ctx, client.Conn().NC, good.Session.Hub, "good"), reachGood())
			})
		}
		must(t, g.Wait())
	}
	// trickle returns the footprint while every bad node is part way through an input.
	trickle := func(d door) footprint {
		for _, node := range bad {
			e, err := d.open(node)
			must(t, err)
			defer func() { _ = e.close() }()
			for piece := range slices.Chunk(d.trickle, 1) {
				_, err := e.Write(piece)
				must(t, err)
			}
		}
		must(t, reachGood())
		f, err := footprintOf(h)
		must(t, err)
		return f
	}

	round() // this and the first trickles bring tables and caches to their working size
	for _, d := range doors {
		trickle(d)
	}
	before := footprintAtRest(t, h)
	for range rounds {
		round()
	}
	for _, d := range doors {
		each := (trickle(d).LiveHeap - before.LiveHeap) / nodes
		if t.Logf("%s: %.0f KiB for each trickling connection", d.name, each/1024); each > perTrickle {
			t.Errorf("%s: that is over %d KiB", d.name, perTrickle>>10)
		}
	}
	after := footprintBack(t, h, before)
	now, err := client.Node(ctx, "good")
	if must(t, err); !now.Online || now.Session.Epoch != good.Session.Epoch || now.Backlog.Pending != 0 {
		t.Errorf("the good node noticed: %+v", now)
	}
	closes, err := rig.Metric(h.Metrics, `farhub_closes_total{reason="bad_frame"`)
	if must(t, err); int(closes) < (1+rounds)*nodes*(len(doors[0].inputs)+len(doors[1].inputs)) {
		t.Errorf("only %v closes gave bad_frame as their reason", closes)
	}
	t.Logf("goroutines, descriptors and live heap: %.0f, and after the bad input %.0f", before, after)
}
