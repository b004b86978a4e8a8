package main

import (
	"context"
	"fmt"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type nodesCmd struct {
	List   nodesListCmd   `cmd:"" default:"withargs" help:"List the nodes. This is the default."`
	Revoke nodesRevokeCmd `cmd:"" help:"Close a node's connection and retire its certificates. Its queue is kept."`
	Delete nodesDeleteCmd `cmd:"" help:"Revoke a node, drop its queue and free its name."`
}

type nodesListCmd struct{ cli.Output }

func (c *nodesListCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		nodes, err := client.Nodes(ctx)
		if err != nil {
			return err
		}
		return c.Print(nodes, func(row func(...any)) {
			row("NAME", "STATUS", "FOR", "HUB", "TRANSPORT", "EPOCH", "PENDING", "STUCK", "ASIDE", "OLDEST", "LAST CLOSE")
			for _, n := range nodes {
				s, since := n.Session, n.Session.Since
				if !n.Online {
					s.Hub, s.Transport, since = "", "", s.Ended
				}
				row(n.Name, status(&n), cli.Age(since), s.Hub, s.Transport, s.Epoch,
					n.Backlog.Pending, n.Stuck, n.Backlog.SetAside, cli.Age(n.Backlog.Oldest), s.Reason)
			}
		})
	})
}

func status(n *dispatch.Node) string {
	switch {
	case n.Identity.Barred != "":
		return string(n.Identity.Barred)
	case n.Conflict:
		return "conflict"
	case n.Online:
		return "online"
	}
	return "offline"
}

type nodeArg struct {
	Node string `arg:"" help:"The node's name."`
}

// act runs an action on a node that exists, so that a mistyped name is an error.
func (a nodeArg) act(ctx context.Context, store *cli.Store, action func(*dispatch.Client, context.Context, string) error) error {
	return withClient(ctx, store, func(client *dispatch.Client) error {
		if node, err := client.Node(ctx, a.Node); err != nil {
			return err
		} else if !node.Exists() {
			return fmt.Errorf("there is no node %s; see `dispatcher nodes`", a.Node)
		}
		return action(client, ctx, a.Node)
	})
}

type nodesRevokeCmd struct{ nodeArg }

// Run takes any name: a node that has enrolled and not yet connected is in no list, and its certificate must go too.
func (c *nodesRevokeCmd) Run(ctx context.Context, store *cli.Store) error {
	return withClient(ctx, store, func(client *dispatch.Client) error { return client.Revoke(ctx, c.Node) })
}

type nodesDeleteCmd struct{ nodeArg }

func (c *nodesDeleteCmd) Run(ctx context.Context, store *cli.Store) error {
	return c.act(ctx, store, (*dispatch.Client).DeleteNode)
}

type resyncCmd struct{ nodeArg }

func (c *resyncCmd) Run(ctx context.Context, store *cli.Store) error {
	return c.act(ctx, store, (*dispatch.Client).Resync)
}
