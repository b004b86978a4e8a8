package edge_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/farhub-io/farhub/pkg/edge"
)

// A whole edge program. It enrols on its first run, and stays connected from then on.
func Example() {
	err := edge.Run(context.Background(), edge.Config{
		Node:  "shop-17",
		Hubs:  []string{"hub.example.com:10000"},
		Token: os.Getenv("FARHUB_TOKEN"),
		Dir:   "/var/lib/shop",
		OnMessage: func(_ context.Context, m *edge.Message) error {
			fmt.Printf("%s: %s\n", m.Resource, m.Body)
			return nil // acks; an error has it sent again
		},
	})
	log.Fatal(err)
}
