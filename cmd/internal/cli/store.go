package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

// Store is the flags that say where NATS is.
type Store struct {
	NATS         string `name:"nats" placeholder:"URL" help:"NATS URLs, separated by commas. Without it, the embedded server under --data-dir."`
	DataDir      string `default:"~/.farhub" type:"path" placeholder:"DIR" help:"Holds the embedded server's store and credentials, and the install's ID."`
	NATSUser     string `name:"nats-user" placeholder:"NAME" help:"NATS user."`
	NATSPassword string `name:"nats-password" placeholder:"TEXT" help:"NATS password. Prefer the environment variable."`
	NATSCreds    string `name:"nats-creds" type:"existingfile" placeholder:"FILE" help:"NATS credentials file."`
	NATSNkey     string `name:"nats-nkey" type:"existingfile" placeholder:"FILE" help:"NATS NKey seed file."`
	NATSCA       string `name:"nats-ca" type:"existingfile" placeholder:"FILE" help:"CA of the NATS servers' certificates."`
	NATSCert     string `name:"nats-cert" type:"existingfile" placeholder:"FILE" and:"natscert" help:"Client certificate for NATS."`
	NATSKey      string `name:"nats-key" type:"existingfile" placeholder:"FILE" and:"natscert" help:"Key of that certificate."`
	NATSInbox    string `name:"nats-inbox" placeholder:"PREFIX" help:"Prefix of reply subjects, for a user that may not subscribe to _INBOX."`
	InstallID    string `placeholder:"ID" help:"Refuse any store but this install's. Servers remember it in --data-dir by themselves."`

	// Log is set by Main.
	Log *slog.Logger `kong:"-"`
	// Embedded is the URL of a server in this process.
	Embedded string `kong:"-"`
}

// Config turns the flags into a broker.Config.
func (s *Store) Config() (cfg broker.Config, err error) {
	cfg = broker.Config{URL: s.NATS, InstallID: s.InstallID, Log: s.Log}
	if s.Embedded != "" {
		cfg.URL = s.Embedded
		return cfg, nil
	}
	if cfg.URL == "" {
		if cfg.URL, err = broker.LocalURL(s.DataDir); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: no hub has run with --data-dir %s; start `hub serve`, or give --nats or its --data-dir", broker.ErrUnavailable, s.DataDir)
		}
		return cfg, err
	}
	cfg.Options, err = s.natsOptions()
	return cfg, err
}

// Quota is the flags that bound a node's queue.
type Quota struct {
	QuotaEntries int `default:"100000" help:"Refuse a send that takes a node's queue over this many entries."`
	QuotaBytes   int `default:"268435456" help:"Refuse a send that takes a node's queue over this many bytes."`
}

// Value converts the flags.
func (q Quota) Value() mailbox.Quota {
	return mailbox.Quota{Entries: q.QuotaEntries, Bytes: q.QuotaBytes}
}

// WithClient runs a short command against the store.
func (s *Store) WithClient(ctx context.Context, quota mailbox.Quota, run func(*dispatch.Client) error) error {
	cfg, err := s.Config()
	if err != nil {
		return err
	}
	conn, err := broker.Open(ctx, cfg)
	if errors.Is(err, nats.ErrNoServers) {
		return fmt.Errorf("%w; is NATS, or the `hub serve` that embeds it, running?", err)
	} else if err != nil {
		return err
	}
	defer conn.Close()
	client, err := dispatch.New(conn, quota)
	if err != nil {
		return err
	}
	defer client.Close()
	return run(client)
}
