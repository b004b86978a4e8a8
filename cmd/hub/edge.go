package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/edge"
	"github.com/farhub-io/farhub/pkg/wire"
)

// hubFlags say where a deployment's hubs are.
type hubFlags struct {
	Hub   []string `placeholder:"ADDR" help:"Hubs, as host:port or quic://host:port."`
	Enrol []string `placeholder:"ADDR" help:"Enrolment addresses. The default is port 10002 on each hub."`
}

func (f hubFlags) hubsOrLocal() []string {
	if len(f.Hub) == 0 {
		return []string{"127.0.0.1:10000"}
	}
	return f.Hub
}

type edgeCmd struct {
	Node string `help:"The node's name. The default is the host name."`
	hubFlags
	Token     string        `help:"A join token, needed until the node has a certificate."`
	TokenFile string        `type:"existingfile" placeholder:"FILE" help:"Read the token from a file."`
	Emit      time.Duration `placeholder:"PERIOD" help:"Also report an event this often."`
	cli.Output
}

func (c *edgeCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) (err error) {
	if c.Node == "" {
		if c.Node, err = os.Hostname(); err != nil {
			return err
		}
	}
	if c.TokenFile != "" {
		token, err := cli.ReadTextFile(c.TokenFile)
		if err != nil {
			return fmt.Errorf("--token-file: %w", err)
		}
		c.Token = string(token)
	}
	client, err := edge.New(edge.Config{
		Node: c.Node, Hubs: c.hubsOrLocal(), Enrol: c.Enrol, Token: c.Token, Dir: filepath.Join(store.DataDir, "edges", c.Node), Log: log,
		OnMessage: c.print,
		OnCall:    func(_ context.Context, m *edge.Message) ([]byte, error) { return m.Body, nil },
		OnConnect: func(hub string) { log.Info("connected", "node", c.Node, "hub", hub) },
	})
	if err != nil {
		return err
	}
	if c.Emit > 0 {
		go func() { // until the process ends
			for now := range time.Tick(c.Emit) {
				if err := client.Emit(ctx, "heartbeat", wire.Quote(now.Format(time.RFC3339))); err != nil && ctx.Err() == nil {
					log.Warn("the event was not stored", "error", err)
				}
			}
		}()
	}
	return client.Run(ctx)
}

func (c *edgeCmd) print(_ context.Context, m *edge.Message) error {
	if c.JSON() {
		return json.NewEncoder(os.Stdout).Encode(struct {
			Seq      uint64          `json:"seq"`
			ID       string          `json:"id"`
			Resource string          `json:"resource"`
			Key      string          `json:"key,omitempty"`
			Version  uint64          `json:"version,omitempty"`
			Deleted  bool            `json:"deleted,omitempty"`
			Content  json.RawMessage `json:"content"`
		}{m.Seq, m.ID, m.Resource, m.Key, m.Version, m.Deleted, wire.Content(m.Body)})
	}
	what, body := "message "+cli.Plain(m.Resource), cli.Plain(string(m.Body[:min(len(m.Body), 200)]))
	if m.Deleted {
		what = fmt.Sprintf("delete %s v%d", cli.Plain(m.Key), m.Version)
	} else if m.Key != "" {
		what = fmt.Sprintf("state %s v%d", cli.Plain(m.Key), m.Version)
	}
	if len(m.Body) > 200 {
		body += fmt.Sprintf("... (%d bytes)", len(m.Body))
	}
	_, err := fmt.Println(m.Seq, what, body)
	return err
}
