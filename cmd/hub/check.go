package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"golang.org/x/time/rate"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/check"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

type checkCmd struct {
	hubFlags
	Nodes     int           `default:"12" help:"Run this many edges. Every third speaks the stock protocol."`
	Rate      int           `default:"500" help:"Send this many states and messages a second."`
	Messages  int           `xor:"length" placeholder:"N" help:"Stop after this many sends. The default is 5,000."`
	Duration  time.Duration `xor:"length" help:"Stop sending after this long instead."`
	MoveEvery time.Duration `placeholder:"PERIOD" help:"Have each edge go to the next hub this often, leaving its old socket open."`
	Settle    time.Duration `default:"2m" help:"Wait this long for enrolment, and at the end for the queues to empty."`
	Seed      uint64        `placeholder:"N" help:"Repeat an earlier run's sends."`
	cli.Output
}

func (c *checkCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	if c.Messages < 0 || c.Duration < 0 {
		return errors.New("--messages and --duration cannot be negative")
	}
	var start time.Time
	progress := rate.Sometimes{Interval: 5 * time.Second}
	cfg := check.Config{
		Hubs: c.hubsOrLocal(), Enrol: c.Enrol, Nodes: c.Nodes, Rate: c.Rate, MoveEvery: c.MoveEvery, Settle: c.Settle,
		Seed: cmp.Or(c.Seed, 1+rand.Uint64N(1e9)), Log: log,
		Enough: func(p check.Progress) bool {
			progress.Do(func() { log.Info("checking", "sent", p.Sent, "accepted", p.Accepted, "arrived", p.Arrived) })
			if start = cmp.Or(start, time.Now()); c.Duration > 0 {
				return ctx.Err() != nil || time.Since(start) >= c.Duration
			}
			return ctx.Err() != nil || p.Sent >= cmp.Or(c.Messages, 5000)
		},
	}
	// Two connections, which race as two dispatchers do.
	return store.WithClient(ctx, mailbox.Quota{}, func(first *dispatch.Client) error {
		return store.WithClient(ctx, mailbox.Quota{}, func(second *dispatch.Client) error {
			cfg.Senders = []*dispatch.Client{first, second}
			report, err := check.Run(context.WithoutCancel(ctx), cfg)
			if report == nil {
				return err
			}
			return errors.Join(c.print(report), report.Err(), err)
		})
	})
}

func (c *checkCmd) print(r *check.Report) error {
	return c.Print(r, func(row func(...any)) {
		row("seed", r.Seed)
		row("sent", r.Sent)
		row("  accepted", r.Accepted)
		row("    delivered", r.Delivered)
		row("    superseded", r.Superseded)
		row("  refused", r.Refused)
		row("  outcome unsure", r.Unsure)
		row("calls", r.Calls)
		row("  answered", r.Answered)
		row("connections", r.Connections)
		row("resent after a missing ack", r.Resent)
		row("overtaken after a broken link", r.Overtaken)
		row("set aside and retried", r.SetAside)
		for _, v := range r.Verdicts() {
			row(v.Name, v.Count)
		}
	})
}
