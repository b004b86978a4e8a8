package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/presence"
)

type watchCmd struct {
	Nodes   []string `arg:"" optional:"" help:"Watch only these nodes."`
	Changes bool     `help:"Also report changes of backlog, about once a second for each node."`
	cli.Output
}

func (c *watchCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		tracker, err := client.Track(ctx)
		if err != nil {
			return err
		}
		defer tracker.Close()
		for event, err := range tracker.Watch().All(ctx) {
			if err == nil && c.wants(event) {
				err = c.print(event)
			}
			if err != nil && ctx.Err() == nil {
				return cmp.Or(context.Cause(client.Conn().Context()), err)
			}
		}
		return nil
	})
}

func (c *watchCmd) wants(e presence.Event) bool {
	if e.Type == presence.Synced {
		return c.JSON()
	}
	return (c.Changes || e.Type != presence.Changed) && (len(c.Nodes) == 0 || slices.Contains(c.Nodes, e.Node.Name))
}

func (c *watchCmd) print(e presence.Event) error {
	if c.JSON() {
		return json.NewEncoder(os.Stdout).Encode(e)
	}
	n := e.Node
	detail := fmt.Sprintf("%s, %d pending, %d stuck, %d set aside", status(n), n.Backlog.Pending, n.Stuck, n.Backlog.SetAside)
	switch e.Type {
	case presence.Connected:
		detail = fmt.Sprintf("epoch %d, to %s over %s", e.Epoch, n.Session.Hub, n.Session.Transport)
	case presence.Disconnected:
		detail = fmt.Sprintf("epoch %d, %s", e.Epoch, e.Reason)
	default:
	}
	_, err := fmt.Printf("%s  %-12s  %-20s  %s\n", time.Now().Format(time.TimeOnly), e.Type, n.Name, cli.Plain(detail))
	return err
}
