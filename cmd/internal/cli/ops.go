package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Ops serves /metrics, /healthz and /readyz. It is not ready until Started.
type Ops struct {
	Registry *prometheus.Registry

	server  *http.Server
	mu      sync.Mutex
	started bool
	checks  []func() error
}

// StartOps listens on addr, unless that is empty. With profile it also serves /debug/pprof.
func StartOps(addr string, profile bool, log *slog.Logger) (*Ops, error) {
	o := &Ops{Registry: prometheus.NewRegistry()}
	o.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	o.describe()
	mux := http.NewServeMux()
	o.server = &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	if addr == "" {
		return o, nil
	}
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.Registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := o.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if profile {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	listener, err := Listen("--metrics-addr", addr)
	if err != nil {
		return nil, err
	}
	log.Info("serving metrics and health", "metrics-addr", listener.Addr().String())
	go func() { _ = o.server.Serve(listener) }() // until Close
	return o, nil
}

// Require adds a condition of readiness.
func (o *Ops) Require(check func() error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.checks = append(o.checks, check)
}

// Started says that every condition has been added.
func (o *Ops) Started() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.started = true
}

func (o *Ops) ready() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.started {
		return errors.New("starting, or waiting for the store")
	}
	for _, check := range o.checks {
		err = errors.Join(err, check())
	}
	return err
}

// Close stops listening.
func (o *Ops) Close() { _ = o.server.Close() }

// Listen opens the TCP address that a flag gave.
func Listen(flag, addr string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	return listener, ListenError(flag, err)
}

// ListenError says which flag to change.
func ListenError(flag string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; stop what is using it, or choose another with %s", err, flag)
	} else if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
