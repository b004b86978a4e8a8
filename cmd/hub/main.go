// Command hub holds edge nodes' connections and forwards what is stored for them. It also has the tools that stand on
// the edge's side: a reference edge, a demo, and clients that measure and check a deployment.
package main

import (
	"github.com/alecthomas/kong"

	"github.com/farhub-io/farhub/cmd/internal/cli"
)

const description = `Farhub's hub: edge nodes connect to any replica, and get what was sent to them.

Examples:

    hub demo
    hub serve --advertise hub.example.com
    hub edge --node edge-1 --token "$(dispatcher token create)"`

type root struct {
	Serve serveCmd `cmd:"" help:"Run one replica."`

	Demo demoCmd `cmd:"" help:"Show the whole system in one process."`

	Edge edgeCmd `cmd:"" help:"Run a reference edge: join, print what arrives, and ack."`

	Check checkCmd `cmd:"" help:"Check that a deployment keeps its promises, while you break it."`

	Bench benchCmd `cmd:"" help:"Measure throughput, latency and cost."`

	cli.Common
}

func main() {
	var r root
	cli.Main("hub", description, &r, &r.Common, kong.Configuration(r.Serve.loadConfig))
}
