package main

import (
	"context"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type hubsCmd struct {
	List  hubsListCmd  `cmd:"" default:"withargs" help:"List the live hubs. This is the default."`
	Drain hubsDrainCmd `cmd:"" help:"Have a hub hand its nodes over to the others, and take no more."`
}

type hubsListCmd struct{ cli.Output }

func (c *hubsListCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		hubs, err := client.Hubs(ctx)
		if err != nil {
			return err
		}
		return c.Print(hubs, func(row func(...any)) {
			row("ID", "NODES", "LIMIT", "DRAINING", "AGE")
			for _, h := range hubs {
				row(h.ID, h.Nodes, h.NodeLimit, h.Draining, cli.Age(h.Started))
			}
		})
	})
}

type hubsDrainCmd struct {
	Hub string `arg:"" help:"The hub's ID."`
}

func (c *hubsDrainCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error { return client.Drain(ctx, c.Hub) })
}
