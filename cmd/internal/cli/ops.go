package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"path"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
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

// describe exports what a replica is and whether it is ready, so that alerts need not know how its job is named.
func (o *Ops) describe() {
	info, _ := debug.ReadBuildInfo()
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"program": path.Base(info.Path)}, o.Registry))
	metrics.NewGauge(prometheus.GaugeOpts{
		Name: "farhub_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version()},
	}).Set(1)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "farhub_ready", Help: "1 if /readyz succeeds."}, func() float64 {
		if o.ready() != nil {
			return 0
		}
		return 1
	})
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
