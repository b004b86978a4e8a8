// Command hub holds edge nodes' connections and forwards what is stored for them. It also has the tools that stand on
// the edge's side: a reference edge, a demo, and clients that measure and check a deployment.
package main

import (
	"github.com/alecthomas/kong"

	"github.com/farhub-io/farhub/cmd/internal/cli"
)

type root struct {
	Serve serveCmd `cmd:"" help:"Run one replica."`
	Demo  demoCmd  `cmd:"" help:"Show the whole system in one process."`
	Edge  edgeCmd  `cmd:"" help:"Run a reference edge: join, print what arrives, and ack."`
	Check checkCmd `cmd:"" help:"Check that a deployment keeps its promises, while you break it."`
	Bench benchCmd `cmd:"" help:"Measure throughput, latency and cost."`

	cli.Common
}

func main() {
	var r root
	cli.Main("hub", description, &r, &r.Common, kong.Configuration(r.Serve.loadConfig))
}
