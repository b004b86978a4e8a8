package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/kube"
)

type migrateCmd struct {
	Namespace string `default:"kubeedge" help:"The namespace of cloudcore's Secrets."`
	DryRun    bool   `help:"Show what would be imported, and change nothing."`
	ReplaceCA bool   `name:"replace-ca" help:"Go ahead although nodes use this install's own CA. They must enrol again."`
	clusterFlags
	cli.Output
}

func (c *migrateCmd) Run(ctx context.Context, store *cli.Store) error {
	config, err := c.requiredConfig()
	if err != nil {
		return err
	}
	return withClient(ctx, store, func(client *dispatch.Client) error {
		done, err := kube.Migration{Namespace: c.Namespace, DryRun: c.DryRun, ReplaceCA: c.ReplaceCA}.Run(ctx, client.Store(), config)
		if err != nil {
			return err
		}
		return c.Print(done, func(row func(...any)) {
			if c.DryRun {
				row("Dry run:", "nothing has been changed")
			}
			if row("CA:", done.CA); done.CAChanged {
				row("Earlier join tokens:", "no longer valid")
			}
			row("Edge names taken:", done.Nodes)
			row("Records imported:", done.Records)
			for _, kind := range slices.Sorted(maps.Keys(done.Skipped)) {
				row("Records skipped, "+kind+":", done.Skipped[kind])
			}
			row("Hubs must --advertise:", strings.Join(done.Addresses, ","))
		})
	})
}
