package hollow

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/farhub-io/farhub/pkg/edge"
)

// Enrol gets a certificate from host:port with a join token, and returns what the node dials with. It tries for up to
// a minute.
func Enrol(ctx context.Context, address, token, name string) (*tls.Config, error) {
	client, err := edge.New(edge.Config{
		Node: name, Token: token, Enrol: []string{address},
		Hubs: []string{address}, OnMessage: func(context.Context, *edge.Message) error { return nil }, // It never runs.
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	config, err := client.Enrol(ctx)
	if err != nil {
		return nil, fmt.Errorf("enrolling %s at %s: %w", name, address, err)
	}
	return config, nil
}
