// Package brokertest gives a test a real NATS server of its own, with Farhub's layout.
package brokertest

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
)

// Server starts an empty server on loopback until the test ends, and returns its URL.
func Server(t testing.TB) string {
	t.Helper()
	server, err := embedded.Start(t.TempDir(), "127.0.0.1:0", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server.URL
}

// Open connects until the test ends, making the layout if need be.
func Open(t testing.TB, url string) *broker.Conn {
	t.Helper()
	conn, err := broker.Open(t.Context(), broker.Config{URL: url, Create: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

// DeposedLeader answers the first try of each write to a subject as a leader does that has been replaced and does not
// know it yet: with a conflict, usually before the real one has stored the write and answered.
func DeposedLeader(t testing.TB, conn *broker.Conn, subject string) {
	t.Helper()
	const wrongSequence, writeInFlight = 10071, 10164
	tried := map[string]bool{}
	_, err := conn.NC.Subscribe(subject, func(msg *nats.Msg) {
		if write := string(msg.Data); !tried[write] {
			tried[write] = true
			_ = msg.Respond(fmt.Appendf(nil, `{"error":{"code":400,"err_code":%d}}`, [...]int{wrongSequence, writeInFlight}[len(tried)%2]))
		}
	})
	if err != nil {
		t.Fatal(err)
	}
}
