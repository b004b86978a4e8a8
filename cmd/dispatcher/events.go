package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/wire"
)

type eventsCmd struct {
	Group string `default:"cli" help:"Readers in one group share the events; each group gets them all."`
	Count int    `placeholder:"N" help:"Stop after this many. The default is to go on until interrupted."`
	cli.Output
}

func (c *eventsCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		seen := 0
		err := client.Events(ctx, c.Group, func(_ context.Context, e *dispatch.Event) error {
			if seen++; seen == c.Count {
				stop()
			}
			return c.print(e)
		})
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
}

func (c *eventsCmd) print(e *dispatch.Event) error {
	if !c.JSON() {
		_, err := fmt.Println(e.Stored.Format(time.RFC3339), e.Node, cli.Plain(e.Route.Resource), cli.Plain(e.Text()))
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(struct {
		Node    string          `json:"node"`
		Stored  time.Time       `json:"stored"`
		Header  wire.Header     `json:"header"`
		Route   wire.Route      `json:"route"`
		Content json.RawMessage `json:"content"`
	}{e.Node, e.Stored, e.Header, e.Route, wire.Content(e.Body)})
}
