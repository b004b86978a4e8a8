package main

import "github.com/farhub-io/farhub/cmd/internal/cli"

const description = `Farhub's hub: edge nodes connect to any replica, and get what was sent to them.

Examples:

    hub demo
    hub serve --advertise hub.example.com
    hub edge --node edge-1 --token "$(dispatcher token create)"`

func (*serveCmd) Help() string {
	return cli.Examples(
		"hub serve",
		"hub serve --nats tls://nats-1,tls://nats-2,tls://nats-3 --advertise hub.example.com",
		"hub serve --config cloudcore.yaml",
	)
}

func (*demoCmd) Help() string {
	return cli.Examples("hub demo")
}

func (*edgeCmd) Help() string {
	return `It keeps its certificate under --data-dir, and answers each call with the call's body.
Without --hub it looks for a hub on this machine.` + cli.Examples(
		`hub edge --node edge-1 --token "$(dispatcher token create)"`,
		"hub edge --node edge-1 --hub quic://hub.example.com:10001",
	)
}

func (*checkCmd) Help() string {
	return `It enrols nodes of its own, sends them state, messages and calls, and exits non-zero if anything was lost,
unknown, duplicated, reordered, stale or stuck. It deletes the nodes afterwards. Break things while it runs;
an interrupt ends the sending early. Without --hub it looks for a hub on this machine.` + cli.Examples(
		"hub check",
		"hub check --nats tls://nats-1 --hub hub-1:10000,quic://hub-2:10001 --duration 10m --move-every 5s",
	)
}

func (*benchCmd) Help() string {
	return cli.Examples(
		"hub bench --servers 0 --nodes 100",
		"hub bench peer",
	)
}

func (*benchPeerCmd) Help() string {
	return cli.Examples("hub bench peer --nodes 500 --durability none")
}

func (*benchGrowthCmd) Help() string {
	return cli.Examples("hub bench growth --connected 1000 --offline 2000 --hubs 2")
}
