package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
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
	add := func(when string, option nats.Option) {
		if when != "" {
			cfg.Options = append(cfg.Options, option)
		}
	}
	add(s.NATSUser, nats.UserInfo(s.NATSUser, s.NATSPassword))
	add(s.NATSCreds, nats.UserCredentials(s.NATSCreds))
	add(s.NATSCA, nats.RootCAs(s.NATSCA))
	add(s.NATSCert, nats.ClientCert(s.NATSCert, s.NATSKey))
	add(s.NATSInbox, nats.CustomInboxPrefix(s.NATSInbox))
	if s.NATSNkey != "" {
		option, err := nats.NkeyOptionFromSeed(s.NATSNkey)
		if err != nil {
			return cfg, err
		}
		add(s.NATSNkey, option)
	}
	return cfg, nil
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

// pinFile is named for the URLs of an outside NATS, so that one data directory can be used with several.
func (s *Store) pinFile() string {
	if s.NATS == "" {
		return filepath.Join(s.DataDir, "install-id")
	}
	return filepath.Join(s.DataDir, fmt.Sprintf("install-id-%.4x", sha256.Sum256([]byte(broker.Redact(s.NATS)))))
}

// OpenPinned is how a server opens the store. It waits for NATS, refuses a store that is not the one that it used
// last time unless afresh is set, and remembers this one. adjust may change the configuration.
func (s *Store) OpenPinned(ctx context.Context, afresh bool, adjust func(*broker.Config)) (*broker.Conn, error) {
	data, err := os.ReadFile(s.pinFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	pinned := strings.TrimSpace(string(data))
	for {
		var conn *broker.Conn
		cfg, err := s.Config()
		if cfg.InstallID == "" && !afresh {
			cfg.InstallID = pinned
		}
		if adjust(&cfg); err == nil {
			conn, err = broker.Open(ctx, cfg)
		}
		switch {
		case errors.Is(err, broker.ErrStoreLost):
			return nil, fmt.Errorf("%w. Run `dispatcher restore` with a backup; or, to give up every queue and enrol every node again, restart with --start-afresh", err)
		case errors.Is(err, nats.ErrAuthorization):
			return nil, fmt.Errorf("%w; check the --nats credentials", err)
		case errors.Is(err, broker.ErrUnavailable), errors.Is(err, broker.ErrNoStore):
			if s.Log.Warn("waiting for the store", "error", err); !broker.Sleep(ctx, time.Second) {
				return nil, err
			}
			continue
		case err != nil || conn.Install.ID == pinned:
			return conn, err
		}
		if err := errors.Join(os.MkdirAll(s.DataDir, 0o700), renameio.WriteFile(s.pinFile(), []byte(conn.Install.ID+"\n"), 0o600)); err != nil {
			conn.Close()
			return nil, fmt.Errorf("remember the install's ID; give a --data-dir that can be written: %w", err)
		}
		return conn, nil
	}
}
