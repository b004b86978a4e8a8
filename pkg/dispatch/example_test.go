package dispatch_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/farhub-io/farhub/pkg/broker/embedded"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/hub"
)

// State sent to a node that has not joined yet, and a call once it has. In real use the hub is `hub serve`, and the
// edge is a program on another machine.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	natsURL, h, stop := startHub(ctx)
	defer stop()

	client := must(dispatch.Connect(ctx, dispatch.Config{URL: natsURL}))
	defer client.Close()
	receipt := must(client.Send(ctx, "shop-17", dispatch.Message{Key: "prices", Body: []byte(`{"tea":3}`)}))

	cfg := edge.Config{
		Node: "shop-17", Hubs: []string{h.WebSocket}, Enrol: []string{h.Enrol},
		Token: must(client.CreateToken(ctx, dispatch.TokenSpec{Node: "shop-17"})),
		OnMessage: func(_ context.Context, m *edge.Message) error {
			fmt.Printf("%s v%d is %s\n", m.Key, m.Version, m.Body)
			return nil
		},
		OnCall: func(context.Context, *edge.Message) ([]byte, error) { return []byte("open"), nil },
	}
	go func() { _ = edge.Run(ctx, cfg) }()

	fmt.Println(must(client.Wait(ctx, receipt)))
	fmt.Printf("%s\n", must(client.Call(ctx, "shop-17", "door", nil)))
	cancel()
	// Output:
	// prices v1 is {"tea":3}
	// acked
	// open
}

func startHub(ctx context.Context) (natsURL string, h *hub.Local, stop func()) {
	dir := must(os.MkdirTemp("", "farhub"))
	server := must(embedded.Start(dir, "127.0.0.1:0", nil))
	h = must(hub.StartLocal(ctx, server.URL, hub.Config{}, nil))
	return server.URL, h, func() { _ = h.Stop(); server.Close(); _ = os.RemoveAll(dir) }
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
