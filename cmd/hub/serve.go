package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/alecthomas/kong"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
	"github.com/farhub-io/farhub/pkg/hub"
	"github.com/farhub-io/farhub/pkg/identity"
)

type serveCmd struct {
	Config kong.ConfigFlag `type:"existingfile" placeholder:"FILE" help:"Farhub's YAML, whose keys are these flags, or a cloudcore.yaml."`
	Name   string          `help:"Start the hub's ID with this. The default is the host name."`

	listenFlags `group:"Listeners (an empty value turns one off)"`
	MetricsAddr string `group:"Listeners (an empty value turns one off)" default:"127.0.0.1:9091" help:"Serve /metrics, /healthz and /readyz here."`
	Profile     bool   `group:"Listeners (an empty value turns one off)" help:"Also serve /debug/pprof on --metrics-addr."`

	Advertise []string      `group:"Identity" placeholder:"NAME,IP" help:"Names and addresses that edges dial, beside this machine's own."`
	CACert    string        `group:"Identity" name:"ca-cert" type:"existingfile" and:"ca" placeholder:"FILE" help:"Your own CA's certificate, in PEM, for a new store."`
	CAKey     string        `group:"Identity" name:"ca-key" type:"existingfile" and:"ca" placeholder:"FILE" help:"Its key."`
	CertLife  time.Duration `group:"Identity" default:"8760h" help:"How long a node's certificate lasts."`

	NodeLimit     int           `group:"Limits" default:"50000" help:"Hold at most this many nodes."`
	HandshakeRate int           `group:"Limits" placeholder:"N" help:"Admit this many connections a second. The default is 1,500 for each CPU."`
	UpstreamRate  int           `group:"Limits" default:"2000" help:"Read this many frames a second from one node, acks aside."`
	Keepalive     time.Duration `group:"Limits" default:"30s" help:"Close a connection that is silent for this long."`
	WriteTimeout  time.Duration `group:"Limits" default:"30s" help:"Close a connection that takes no bytes for this long."`
	AckTimeout    time.Duration `group:"Limits" default:"5s" help:"Count a failed try after this long without an ack."`
	MaxTries      int           `group:"Limits" default:"10" help:"Set a message aside after this many failed tries."`
	DrainTime     time.Duration `group:"Limits" default:"15s" help:"On SIGTERM, spread the closes over at most this long."`

	NATSAddr    string   `group:"Store" name:"nats-addr" default:"127.0.0.1:10022" help:"Where the embedded server listens."`
	NATSMonitor []string `group:"Store" name:"nats-monitor" placeholder:"URL" help:"Each outside server's HTTP monitor, to check that it syncs every write."`
	Replicas    int      `group:"Store" placeholder:"N" help:"Copies in a new store. The default is 3 on a cluster, and otherwise 1."`
	Shards      int      `group:"Store" placeholder:"N" help:"Streams that a new store spreads its nodes over. The default is 2, or 8 with one copy."`
	StoreBytes  int64    `group:"Store" default:"17179869184" help:"Size at which a new store refuses sends."`
	StartAfresh bool     `group:"Store" help:"Accept an empty or different store, giving up the queues and identities of the old one."`

	// unused is the keys of a cloudcore.yaml that have no counterpart.
	unused []string
}

func (c *serveCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	if len(c.unused) > 0 {
		log.Warn("these keys of the configuration are not used", "keys", c.unused)
	}
	cfg, err := c.hubConfig(log)
	if err != nil {
		return err
	}
	ops, err := cli.StartOps(c.MetricsAddr, c.Profile, log)
	if err != nil {
		return err
	}
	defer ops.Close()
	cfg.Metrics = ops.Registry

	if store.NATS == "" {
		server, err := embedded.Start(store.DataDir, c.NATSAddr, log)
		if err != nil {
			return err
		}
		defer server.Close()
		store.Embedded = server.URL
	}
	conn, err := store.OpenPinned(ctx, c.StartAfresh, func(cfg *broker.Config) {
		cfg.Create, cfg.Replicas, cfg.Shards, cfg.MaxBytes = true, c.Replicas, c.Shards, c.StoreBytes
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := c.checkDurability(ctx, conn, store.NATS == "", ops.Registry, log); err != nil {
		return err
	}

	listeners, addresses, err := c.listen()
	if err != nil {
		return err
	}
	h, err := hub.New(ctx, conn, cfg)
	if err != nil {
		return err
	}
	ops.Require(h.Ready)
	ops.Started()
	log.Info("hub is up", append([]any{"id", h.ID, "install", conn.Install.ID}, addresses...)...)
	return h.Run(ctx, listeners)
}

func (c *serveCmd) hubConfig(log *slog.Logger) (hub.Config, error) {
	cfg := hub.Config{
		Name: c.Name, Advertise: c.Advertise, CertLife: c.CertLife, NodeLimit: c.NodeLimit, HandshakeRate: c.HandshakeRate,
		UpstreamRate: c.UpstreamRate, Keepalive: c.Keepalive, WriteTimeout: c.WriteTimeout, AckTimeout: c.AckTimeout,
		MaxTries: c.MaxTries, DrainTime: c.DrainTime, Log: log,
	}
	var err error
	if c.CACert != "" {
		cfg.CA, err = cli.ReadKeyPair("--ca-cert and --ca-key", c.CACert, c.CAKey, identity.ParseCA)
	}
	return cfg, err
}
