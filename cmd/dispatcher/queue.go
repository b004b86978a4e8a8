package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type queueCmd struct {
	nodeArg
	Limit int      `default:"50" help:"Show at most this many entries."`
	Retry bool     `xor:"action" help:"First send again the entries given by --seq, or all that are set aside."`
	Drop  bool     `xor:"action" help:"First end the entries given by --seq, undelivered."`
	Seq   []uint64 `placeholder:"N" help:"Entries for --retry or --drop."`
	cli.Output
}

func (c *queueCmd) Run(ctx context.Context, store *cli.Store) error {
	if c.Drop && len(c.Seq) == 0 {
		return errors.New("--drop needs --seq")
	}
	return withClient(ctx, store, func(client *dispatch.Client) (err error) {
		if c.Retry {
			_, err = client.Retry(ctx, c.Node, c.Seq...)
		} else if c.Drop {
			_, err = client.Drop(ctx, c.Node, c.Seq...)
		}
		if err != nil {
			return err
		}
		q, err := client.Queue(ctx, c.Node, c.Limit)
		if err != nil {
			return err
		}
		if !c.JSON() {
			printQueueHead(q)
		}
		return c.Print(q, func(row func(...any)) {
			for i, e := range q.Entries {
				if i == 0 {
					row("SEQ", "KIND", "RESOURCE", "VERSION", "BYTES", "AGE", "STATUS", "TRIES", "WHY")
				}
				row(e.Seq, e.Kind, e.Resource, e.Version, e.Size, cli.Age(e.Accepted), e.Status, e.Tries, e.Why)
			}
		})
	})
}

func printQueueHead(q *dispatch.Queue) {
	n := &q.Node
	fmt.Printf("%s: %s\n", n.Name, cli.Plain(q.Why))
	if s := n.Session; n.Online {
		fmt.Printf("Connected for %s to %s over %s, from %s (epoch %d).\n", cli.Age(s.Since), s.Hub, s.Transport, s.Address, s.Epoch)
	} else if !s.Ended.IsZero() {
		fmt.Printf("Last connected %s ago, from %s (epoch %d).\n", cli.Age(s.Ended), s.Address, s.Epoch)
	}
	if n.Accepted > 0 {
		fmt.Printf("Accepted %d: pending %d%s.\n", n.Accepted, n.Backlog.Pending, counts(q.Ended))
	}
	if r := n.Refusal; r.Reason != "" {
		fmt.Printf("Refused%s. The last, %s ago: %s\n", strings.TrimPrefix(counts(q.Refused), ","), cli.Age(r.At), cli.Plain(r.Reason))
	}
	if total := n.Backlog.Pending + n.Backlog.SetAside; len(q.Entries) < total {
		fmt.Printf("Showing the first %d of %d entries; see --limit.\n", len(q.Entries), total)
	}
	if len(q.Entries) > 0 {
		fmt.Println()
	}
}

func counts(byName map[string]uint64) (text string) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		text += fmt.Sprintf(", %s %d", name, byName[name])
	}
	return text
}
