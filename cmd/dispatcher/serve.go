package main

import (
	"context"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/presence"
)

type serveCmd struct {
	MetricsAddr string `default:"127.0.0.1:9092" help:"Serve /metrics, /healthz and /readyz here. Empty turns it off."`
	Profile     bool   `help:"Also serve /debug/pprof on --metrics-addr."`
	StartAfresh bool   `help:"Accept a store that is not the one that this replica used before."`
	cli.Quota

	apiFlags `group:"API"`
	clusterFlags
}

// serving is what the parts of a dispatcher share.
type serving struct {
	client  *dispatch.Client
	tracker *presence.Tracker
	ops     *cli.Ops
	log     *slog.Logger
	// group runs the parts. The first to fail ends them all.
	group *errgroup.Group
}

func (c *serveCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	ops, err := cli.StartOps(c.MetricsAddr, c.Profile, log)
	if err != nil {
		return err
	}
	defer ops.Close()
	conn, err := store.OpenPinned(ctx, c.StartAfresh, func(*broker.Config) {})
	if err != nil {
		return err
	}
	defer conn.Close()
	ops.Require(conn.Ready)

	s := &serving{ops: ops, log: log}
	if s.client, err = dispatch.New(conn, c.Value()); err != nil {
		return err
	}
	defer s.client.Close()
	if s.tracker, err = s.client.Track(ctx); err != nil {
		return err
	}
	defer s.tracker.Close()

	s.group, ctx = errgroup.WithContext(ctx)
	s.group.Go(func() error {
		// Each checks its flags, starts its work in the group, and returns.
		if err := c.startAPI(ctx, s); err != nil {
			return err
		} else if err := c.startBridge(ctx, s); err != nil {
			return err
		}
		ops.Started()
		log.Info("dispatcher is up", "install", conn.Install.ID)
		select {
		case <-ctx.Done():
			return nil
		case <-conn.Context().Done():
			return context.Cause(conn.Context())
		}
	})
	return s.group.Wait()
}
