package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/kube/podbench"
)

type benchCmd struct {
	Pods benchPodsCmd `cmd:"" help:"Time pods from Kubernetes to simulated stock edges, through Farhub or cloudcore. Use a test cluster."`
}

type benchPodsCmd struct {
	Token    string        `required:"" help:"A join token that can enrol every node."`
	Enrol    string        `default:"127.0.0.1:10002" help:"Where edges enrol."`
	Hub      []string      `default:"127.0.0.1:10000" help:"WebSocket addresses. Nodes are spread over them."`
	Measure  string        `default:"throughput" enum:"throughput,latency,catch-up,fan-out,idle" help:"One of ${enum}."`
	Nodes    int           `default:"100" help:"The number of nodes."`
	Pods     int           `default:"20" help:"Pods for each node."`
	AckDelay time.Duration `help:"How long an edge takes to ack, for throughput."`
	PID      []int         `name:"pid" help:"The cloud side's processes on this machine, to report their CPU and memory."`
	clusterFlags
	cli.Output
}

func (c *benchPodsCmd) Run(ctx context.Context) error {
	if c.Nodes < 1 || c.Pods < 1 {
		return errors.New("--nodes and --pods must be at least 1")
	}
	config, err := c.requiredConfig()
	if err != nil {
		return err
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	target := podbench.Target{Enrol: c.Enrol, Token: c.Token, Hubs: c.Hub, PIDs: c.PID}
	if target.Client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	var figures []bench.Figure
	switch c.Measure {
	case "throughput":
		figures, err = target.Throughput(ctx, c.Nodes, c.Pods, c.AckDelay)
	case "latency":
		figures, err = target.Latency(ctx, c.Nodes, c.Pods)
	case "catch-up":
		figures, err = target.CatchUp(ctx, c.Nodes, c.Pods)
	case "fan-out":
		figures, err = target.FanOut(ctx, c.Nodes)
	case "idle":
		figures, err = target.Idle(ctx, c.Nodes)
	}
	if err != nil {
		return err
	}
	return c.Print(figures, func(row func(...any)) {
		for _, f := range figures {
			row(f.Name, fmt.Sprintf("%.2f %s", f.Value, f.Unit))
		}
	})
}
