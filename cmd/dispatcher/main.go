// Command dispatcher is the cloud side of Farhub: it sends to nodes, shows the fleet, and serves the API and the
// Kubernetes bridge.
package main

import (
	"context"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

type root struct {
	Serve      serveCmd      `cmd:"" help:"Serve the REST API, and with a cluster the Kubernetes bridge."`
	Token      tokenCmd      `cmd:"" help:"Make and manage join tokens."`
	Send       sendCmd       `cmd:"" help:"Store state or a message for a node."`
	Call       callCmd       `cmd:"" help:"Ask an online node something, and print its answer."`
	Events     eventsCmd     `cmd:"" help:"Print the events that nodes report."`
	Nodes      nodesCmd      `cmd:"" help:"List, revoke or delete nodes."`
	Watch      watchCmd      `cmd:"" help:"Print nodes' connects and disconnects as they happen."`
	Kubeconfig kubeconfigCmd `cmd:"" help:"Give, list or revoke access to the REST API."`
	Queue      queueCmd      `cmd:"" help:"Show why a node has not got something."`
	Hubs       hubsCmd       `cmd:"" help:"List or drain hubs."`
	Resync     resyncCmd     `cmd:"" help:"Have a node's sources send it everything again."`
	Backup     backupCmd     `cmd:"" help:"Save the store to a file, while it stays in use."`
	Restore    restoreCmd    `cmd:"" help:"Make the store again from a backup."`
	Migrate    migrateCmd    `cmd:"" help:"Take over cloudcore's CA, edge names and record of what edges hold."`
	Bench      benchCmd      `cmd:"" help:"Measure a test deployment."`

	cli.Common
}

func main() {
	var r root
	cli.Main("dispatcher", description, &r, &r.Common)
}

// withClient runs a command that sends nothing, so has no quota.
func withClient(ctx context.Context, store *cli.Store, run func(*dispatch.Client) error) error {
	return store.WithClient(ctx, mailbox.Quota{}, run)
}
