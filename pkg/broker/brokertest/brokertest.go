// Package brokertest gives a test a real NATS server of its own, with Farhub's layout.
package brokertest

import (
	"testing"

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
