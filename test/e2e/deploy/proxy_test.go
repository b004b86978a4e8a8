package deploy_test

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func TestOnlyATrustedBalancerMayGiveAnAddress(t *testing.T) {
	const header = "PROXY TCP4 192.0.2.7 127.0.0.1 4321 10000\r\n"
	nats := rig.StartNATS(t, 1)
	trusting, other := nats.Hubs(1, "--trusted-proxies", "127.0.0.1")[0], nats.Hubs(1, "--trusted-proxies", "192.0.2.0/24")[0]
	plain, client := nats.Hubs(1)[0], nats.Client()
	config := &tls.Config{ServerName: "localhost", RootCAs: must(identity.LoadCA(t.Context(), client.Conn())).Pool()}
	config.Certificates = must(must(edge.New(edge.Config{
		Node: "a", Token: nats.CLI("token", "create"), Hubs: []string{other.WS}, Enrol: []string{other.Enrol},
		OnMessage: func(context.Context, *edge.Message) error { return nil },
	})).Enrol(t.Context())).Certificates

	for _, c := range []struct {
		name    string
		hub     *rig.Hub
		header  string
		address string // empty if it is refused
	}{
		{"a balancer", trusting, header, "192.0.2.7:4321"},
		{"a balancer that gives no address", trusting, "", ""},
		{"a balancer with a broken header", trusting, "PROXY TCP4 nonsense\r\n", ""},
		{"an edge beside the balancers", other, "", "127.0.0.1:"},
		{"a stranger", other, header, ""},
		{"a stranger, by default", plain, header, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			raw := must(net.Dial("tcp", c.hub.WS))
			defer func() { _ = raw.Close() }()
			must(0, raw.SetDeadline(time.Now().Add(rig.Patience)))
			must(raw.Write([]byte(c.header)))
			conn := tls.Client(raw, config)
			if err := conn.Handshake(); (err != nil) != (c.address == "") {
				t.Fatalf("handshake: %v", err)
			} else if err != nil {
				return
			}
			must(conn.Write([]byte("GET /p/a/events HTTP/1.1\r\nHost: localhost\r\nnode_id: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n" +
				"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")))
			must(conn.Read(make([]byte, 1))) // the session is stored before the answer
			if got := must(client.Node(t.Context(), "a")).Session.Address; !strings.HasPrefix(got, c.address) {
				t.Errorf("the node's address is %q, not %q", got, c.address)
			}
		})
	}
	if hub := rig.StartHub(t, nats.URL, "--trusted-proxies", "balancer"); hub.Wait() == 0 || !strings.Contains(hub.Log(), "--trusted-proxies") {
		t.Errorf("a name in place of an address: %s", hub.Log())
	}
}
