package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type sendCmd struct {
	Node     string `arg:"" optional:"" help:"The node. It need not be online, or have joined yet."`
	Resource string `help:"What this is about. For state it defaults to --key."`
	bodyFlags
	Key     string        `help:"Send state: a newer version of the key replaces an undelivered one."`
	Version *uint64       `placeholder:"N" help:"The state's version, which must rise. The default is the next one."`
	Delete  bool          `help:"Delete the key."`
	TTL     time.Duration `help:"Let a message expire after this long. The default is never."`
	Batch   string        `placeholder:"FILE" help:"Send KubeEdge envelopes, each addressed as node/<node>/...; - is standard input."`
	Wait    bool          `help:"Wait for the outcome, and fail unless the node got it."`
	Timeout time.Duration `help:"Stop waiting after this long. The default is never."`

	Source    string `group:"For stock edges" help:"The route's source. The default is edgecontroller."`
	Group     string `group:"For stock edges" help:"The route's group. The default is resource."`
	Operation string `group:"For stock edges" help:"The route's operation. The default is update."`
	cli.Quota
	cli.Output
}

func (c *sendCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	if c.Batch != "" {
		if c.Node+c.Resource+c.Data+c.File+c.Key+c.Source+c.Group+c.Operation != "" || c.Delete || c.Version != nil {
			return errors.New("--batch takes each node, route and body from the file; leave the others out")
		}
		return store.WithClient(ctx, c.Value(), func(client *dispatch.Client) error { return c.sendBatch(ctx, client) })
	}
	m, err := c.message(log)
	if err != nil {
		return err
	}
	return store.WithClient(ctx, c.Value(), func(client *dispatch.Client) error {
		var result struct {
			dispatch.Receipt
			Outcome dispatch.Outcome `json:"outcome"`
		}
		if result.Receipt, err = client.Send(ctx, c.Node, m); err != nil {
			return err
		}
		word := "accepted"
		if c.Wait {
			var outcomes []dispatch.Outcome
			outcomes, err = c.wait(ctx, client, []dispatch.Receipt{result.Receipt})
			if result.Outcome, word = outcomes[0], outcomes[0].String(); err == nil && !delivered(result.Outcome) {
				err = fmt.Errorf("the outcome is %s; see `dispatcher queue %s`", word, c.Node)
			}
		}
		return errors.Join(err, c.Print(result, func(row func(...any)) {
			row(word, result.Node, fmt.Sprint("seq=", result.Seq), "id="+result.ID)
		}))
	})
}

func (c *sendCmd) message(log *slog.Logger) (m dispatch.Message, err error) {
	m = dispatch.Message{Resource: c.Resource, Key: c.Key, Delete: c.Delete, TTL: c.TTL, Source: c.Source, Group: c.Group, Operation: c.Operation}
	if c.Node == "" {
		return m, errors.New("name a node, or give --batch")
	}
	if c.Version != nil {
		if m.Version = *c.Version; m.Version == 0 {
			return m, errors.New("versions start at 1; leave --version out to take the next")
		}
	}
	if m.Key == "" && (m.Delete || m.Version != 0) {
		m.Key = m.Resource
	}
	m.Body, err = c.read(log)
	return m, err
}

func delivered(o dispatch.Outcome) bool { return o == dispatch.Acked || o == dispatch.Sent }

// wait explains, if it is cut short, why the first message that is still pending is.
func (c *sendCmd) wait(ctx context.Context, client *dispatch.Client, receipts []dispatch.Receipt) ([]dispatch.Outcome, error) {
	waiting := ctx
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, c.Timeout)
		defer cancel()
	}
	outcomes, err := client.WaitAll(waiting, receipts)
	for i, outcome := range outcomes {
		if err != nil && outcome == dispatch.Pending {
			asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			defer cancel()
			if node, nodeErr := client.Node(asking, receipts[i].Node); nodeErr == nil {
				err = fmt.Errorf("stopped waiting, with the message still queued. %s: %s", node.Name, dispatch.Why(&node))
			}
			break
		}
	}
	return outcomes, err
}
