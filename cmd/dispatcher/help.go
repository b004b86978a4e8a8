package main

import "github.com/farhub-io/farhub/cmd/internal/cli"

const description = `The cloud side of Farhub: send to edge nodes, look at the fleet, and serve its API.

Examples:

    dispatcher token create --uses 10
    dispatcher send edge-1 --key config --file config.json --wait
    dispatcher queue edge-1`

func (*serveCmd) Help() string {
	return cli.Examples(
		"dispatcher serve",
		"dispatcher serve --nats tls://nats-1,tls://nats-2,tls://nats-3 --kubeconfig cluster.yaml",
	)
}

func (*tokenCmd) Help() string {
	return cli.Examples(
		"dispatcher token create",
		"dispatcher token list",
	)
}

func (*tokenCreateCmd) Help() string {
	return cli.Examples(
		"dispatcher token create",
		"dispatcher token create --node edge-1 --uses 1 --ttl 1h",
	)
}

func (*tokenListCmd) Help() string {
	return cli.Examples("dispatcher token list -o json")
}

func (*tokenRevokeCmd) Help() string {
	return cli.Examples(`dispatcher token revoke "$TOKEN"`)
}

func (*sendCmd) Help() string {
	return cli.Examples(
		"dispatcher send edge-1 --resource reboot --data now --ttl 10m",
		"dispatcher send edge-1 --key config --version 7 --file config.json --wait",
		"dispatcher send --batch envelopes.jsonl --wait",
	)
}

func (*callCmd) Help() string {
	return cli.Examples(
		"dispatcher call edge-1 --resource echo --data hello",
		"dispatcher call edge-1 --http 8080/status",
	)
}

func (*eventsCmd) Help() string {
	return cli.Examples(
		"dispatcher events",
		"dispatcher events --group audit --count 10 -o json",
	)
}

func (*nodesCmd) Help() string {
	return cli.Examples(
		"dispatcher nodes",
		"dispatcher nodes revoke edge-1",
	)
}

func (*nodesListCmd) Help() string {
	return cli.Examples(
		"dispatcher nodes",
		"dispatcher nodes -o json",
	)
}

func (*nodesRevokeCmd) Help() string {
	return cli.Examples("dispatcher nodes revoke edge-1")
}

func (*nodesDeleteCmd) Help() string {
	return cli.Examples("dispatcher nodes delete edge-1")
}

func (*watchCmd) Help() string {
	return `It prints each node as it is now, and then each connect, disconnect, resync and deletion, until interrupted.
With -o json each event is one line.` + cli.Examples(
		"dispatcher watch",
		"dispatcher watch edge-1 --changes -o json",
	)
}

func (*kubeconfigCmd) Help() string {
	return cli.Examples(
		"dispatcher kubeconfig --read-only --token-only",
		"dispatcher kubeconfig list",
	)
}

func (*kubeconfigCreateCmd) Help() string {
	return cli.Examples(
		"(umask 077; dispatcher kubeconfig > farhub.yaml)",
		"kubectl --kubeconfig farhub.yaml get edgenodes",
		"dispatcher kubeconfig --read-only --token-only",
	)
}

func (*kubeconfigListCmd) Help() string {
	return cli.Examples("dispatcher kubeconfig list")
}

func (*kubeconfigRevokeCmd) Help() string {
	return cli.Examples(`dispatcher kubeconfig revoke "$ID"`)
}

func (*queueCmd) Help() string {
	return cli.Examples(
		"dispatcher queue edge-1",
		"dispatcher queue edge-1 --retry",
		"dispatcher queue edge-1 --drop --seq 41,42",
	)
}

func (*hubsCmd) Help() string {
	return cli.Examples(
		"dispatcher hubs",
		`dispatcher hubs drain "$ID"`,
	)
}

func (*hubsListCmd) Help() string {
	return cli.Examples("dispatcher hubs -o json")
}

func (*hubsDrainCmd) Help() string {
	return cli.Examples(`dispatcher hubs drain "$ID"`)
}

func (*resyncCmd) Help() string {
	return cli.Examples("dispatcher resync edge-1")
}

func (*backupCmd) Help() string {
	return `The file has the CA's key and every queued body, unencrypted. Keep it as you would a private key.` + cli.Examples(
		"dispatcher backup farhub.backup",
		`dispatcher backup - | age -r "$KEY" > farhub.backup.age`,
	)
}

func (*restoreCmd) Help() string {
	return `Stop the hubs and dispatchers first, and start them afterwards. Without --nats it restores the embedded store
under --data-dir. Nodes keep their certificates, and their sources send them everything again. What was sent
directly since the backup is gone, and so are the revocations made since.` + cli.Examples(
		"dispatcher restore --check farhub.backup",
		"dispatcher restore farhub.backup --nats tls://nats-1,tls://nats-2,tls://nats-3",
	)
}

func (*migrateCmd) Help() string {
	return cli.Examples("dispatcher migrate --kubeconfig cluster.yaml --dry-run")
}

func (*benchCmd) Help() string {
	return cli.Examples(`dispatcher bench pods --kubeconfig test-cluster.yaml --token "$(dispatcher token create)" --nodes 10`)
}

func (*benchPodsCmd) Help() string {
	return cli.Examples(`dispatcher bench pods --kubeconfig test-cluster.yaml --token "$(dispatcher token create)" --nodes 10 --measure latency`)
}
