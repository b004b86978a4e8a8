// Package embedded runs a NATS server inside the process, with generated credentials and every write synced to disk.
package embedded

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/farhub-io/farhub/pkg/broker"
)

// Server is a running embedded server.
type Server struct {
	// URL includes the credentials.
	URL string

	nats *server.Server
	lock *flock.Flock
}

// Start serves the store in dir on addr, where port 0 picks a free one. It leaves the URL in dir for broker.LocalURL.
func Start(dir, addr string, log *slog.Logger) (_ *Server, err error) {
	opts, err := options(dir, addr)
	if err != nil {
		return nil, err
	}
	s := &Server{lock: flock.New(filepath.Join(dir, "lock"))}
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another hub is using %s: give this one its own --data-dir, and to share the store, --nats with the URL in %s",
			dir, filepath.Join(dir, broker.URLFile))
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()

	if s.nats, err = server.NewServer(opts); err != nil {
		return nil, err
	}
	logger := &logger{log: log, fatal: make(chan error, 1)}
	s.nats.SetLogger(logger, false, false)
	s.nats.Start()
	for !s.nats.ReadyForConnections(20 * time.Millisecond) {
		select {
		case err := <-logger.fatal:
			return nil, fmt.Errorf("embedded NATS (see --nats-addr and --data-dir): %w", err)
		default:
		}
	}
	s.URL = (&url.URL{Scheme: "nats", User: url.UserPassword(opts.Username, opts.Password), Host: s.nats.Addr().String()}).String()
	return s, renameio.WriteFile(filepath.Join(dir, broker.URLFile), []byte(s.URL+"\n"), 0o600)
}

func options(dir, addr string) (*server.Options, error) {
	host, portText, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}
	port, err := strconv.Atoi(portText)
	if err != nil {
		return nil, fmt.Errorf("embedded NATS port: %w", err)
	} else if port == 0 {
		port = server.RANDOM_PORT
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// The password outlives a restart, so that other processes reconnect.
	password := rand.Text()
	if old, err := broker.LocalURL(dir); err == nil {
		if u, err := url.Parse(old); err == nil && u.User != nil {
			password, _ = u.User.Password()
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &server.Options{
		ServerName: "farhub-embedded", Host: host, Port: port, Username: "farhub", Password: password,
		JetStream: true, StoreDir: dir, SyncAlways: true, NoSigs: true,
	}, nil
}

// Close stops the server and waits for it.
func (s *Server) Close() {
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	_ = s.lock.Close()
}

// logger passes on the server's warnings, and turns a fatal one into Start's error.
type logger struct {
	log   *slog.Logger
	fatal chan error
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

func (l *logger) Warnf(format string, v ...any) {
	// The password is generated and kept in an owner-only file, so hashing it would add nothing.
	if l.log != nil && format != "Plaintext passwords detected, use nkeys or bcrypt" {
		l.log.Warn("embedded NATS", "says", fmt.Sprintf(format, v...))
	}
}

func (l *logger) Errorf(format string, v ...any) { l.Warnf(format, v...) }

func (l *logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Warnf(format, v...)
	}
}
