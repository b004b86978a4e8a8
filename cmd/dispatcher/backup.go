package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/backup"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/broker/embedded"
	"github.com/farhub-io/farhub/pkg/dispatch"
)

type backupCmd struct {
	File string `arg:"" help:"The file to write, or - for standard output. An older one is replaced only by a whole backup."`
}

func (c *backupCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	out, commit := io.Writer(os.Stdout), func() error { return nil }
	if c.File != "-" {
		if info, err := os.Stat(c.File); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file; name one, or - for standard output", c.File)
		}
		file, err := renameio.NewPendingFile(c.File, renameio.WithTempDir(filepath.Dir(c.File)), renameio.WithStaticPermissions(0o600))
		if err != nil {
			return err
		}
		defer func() { _ = file.Cleanup() }()
		out, commit = file, file.CloseAtomicallyReplace
	}
	return withClient(ctx, store, func(client *dispatch.Client) error {
		summary, err := backup.Save(ctx, client.Store(), out)
		if err == nil {
			err = commit()
		}
		if err == nil {
			log.Info("saved a backup", describe(summary)...)
		}
		return err
	})
}

type restoreCmd struct {
	File     string `arg:"" help:"The backup, or - for standard input."`
	Replace  bool   `xor:"mode" env:"-" help:"Delete the store that is there. Without this, only an empty NATS is restored into."`
	Check    bool   `xor:"mode" help:"Only check that the file is a whole backup."`
	Replicas int    `placeholder:"N" help:"Copies in the new store. The default is 3 on a cluster, and otherwise 1."`
}

func (c *restoreCmd) Run(ctx context.Context, store *cli.Store, log *slog.Logger) error {
	file, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if c.Check {
		manifest, err := backup.Verify(file)
		if err == nil {
			fmt.Println("a whole backup of install", cli.Plain(manifest.Install.ID), "taken", manifest.Taken.Format(time.RFC3339))
		}
		return err
	}
	source := file
	if info, err := file.Stat(); err != nil || info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket|fs.ModeCharDevice) != 0 {
		if source, err = spool(file, store.DataDir); err != nil {
			return err
		}
		defer func() { _ = source.Close() }()
	}

	if store.NATS == "" { // A hub would refuse to start on the empty store, so nothing else can serve it.
		server, err := embedded.Start(store.DataDir, "127.0.0.1:0", log)
		if err != nil {
			return fmt.Errorf("stop the hub before restoring its embedded store: %w", err)
		}
		defer server.Close()
		store.Embedded = server.URL
	}
	cfg, err := store.Config()
	if err != nil {
		return err
	}
	conn, err := broker.Dial(cfg)
	if err != nil {
		return err
	}
	defer conn.Close()
	summary, err := backup.Restore(ctx, conn, source, backup.Options{Replace: c.Replace, Replicas: c.Replicas, Alone: store.NATS == ""})
	if errors.Is(err, backup.ErrInUse) {
		return fmt.Errorf("%w; --replace deletes it", err)
	} else if err == nil {
		log.Info("restored the store; start the hubs and dispatchers", describe(summary)...)
	}
	return err
}

// spool copies a pipe to a file with no name, since a restore reads its backup twice. It stops at the first damage.
func spool(pipe io.Reader, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, "restore-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		if _, err = backup.Verify(io.TeeReader(pipe, file)); err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func describe(s backup.Summary) []any {
	return []any{"install", s.Install.ID, "taken", s.Taken.Format(time.RFC3339), "nodes", s.Nodes, "entries", s.Entries}
}
