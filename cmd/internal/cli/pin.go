package cli

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/nats-io/nats.go"

	"github.com/farhub-io/farhub/pkg/broker"
)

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
			if s.Log.Warn("waiting for the store; check that NATS is running, and that a hub has started on it", "error", err); !broker.Sleep(ctx, time.Second) {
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
