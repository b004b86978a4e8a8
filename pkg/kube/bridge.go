// Package kube joins stock KubeEdge nodes to a Kubernetes cluster, in place of cloudcore's edge, sync and device
// controllers.
//
// Downward, it offers each node's Pods, Node and Devices, and whatever those use, to package reconcile. That makes no
// write to Kubernetes. Upward, it answers the edges' requests in the shapes that they decode, and lets each node do only
// what Kubernetes would let its kubelet do. Any number of bridges may run; they share the nodes, and all answer.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/reconcile"
)

// sweepEvery is how long the data of a ConfigMap or Secret outlasts its last use.
const sweepEvery = 5 * time.Second

// Bridge is one replica's link to a cluster.
type Bridge struct {
	client        *dispatch.Client
	cluster       *cluster
	tls           rest.TLSClientConfig
	log           *slog.Logger
	core, devices *source
	contents      *contents
	routes        map[routeKey]route

	requests          *prometheus.CounterVec
	denials, failures *sparseLog
	ready             atomic.Bool
}

// New returns a Bridge, which must then be Run. metrics may be nil.
func New(client *dispatch.Client, config *rest.Config, metrics prometheus.Registerer) (*Bridge, error) {
	log := client.Conn().Log
	cluster, err := newCluster(config, log)
	if err != nil {
		return nil, err
	}
	b := &Bridge{
		client: client, cluster: cluster, tls: config.TLSClientConfig, log: log,
		denials: newSparseLog(log), failures: newSparseLog(log),
	}
	b.routes = b.buildRoutes()

	register := promauto.With(metrics)
	b.requests = register.NewCounterVec(prometheus.CounterOpts{
		Name: "farhub_kube_requests_total", Help: "Requests from edges, by result: ok, declined, denied, failed or unsupported.",
	}, []string{"type", "result"})
	fetches := register.NewCounter(prometheus.CounterOpts{
		Name: "farhub_kube_fetches_total", Help: "Versions of ConfigMaps and Secrets read from the API server.",
	})
	b.contents = &contents{held: map[key]*object{}, fetch: func(ctx context.Context, k key) (*object, error) {
		fetches.Inc()
		return cluster.fetch(ctx, k)
	}}
	register.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "farhub_kube_held_objects", Help: "ConfigMaps and Secrets whose data is in memory.",
	}, func() float64 { return float64(b.contents.len()) })

	core := newGraph(b.coreChanged)
	newSource := func(owner string, g *graph) *source {
		s := &source{graph: g, core: core, contents: b.contents}
		s.reconciler = reconcile.New(client.Store(), reconcile.Config{Owner: owner, Source: s, Metrics: metrics})
		return s
	}
	b.core = newSource(ownerCore, core)
	b.devices = newSource(ownerDevices, newGraph(func(node string, _ kind) { b.devices.reconciler.Changed(node) }))
	return b, nil
}

func (b *Bridge) coreChanged(node string, by kind) {
	if self, _ := b.core.graph.get(kindNode.key("", node)); self != nil && !self.isEdge() && by != kindNode {
		return // Most of a mixed cluster's changes.
	}
	b.core.reconciler.Changed(node)
	if by == kindNode && b.devices.graph.binds(node) {
		b.devices.reconciler.Changed(node)
	}
}

// Ready reports whether the bridge has read the cluster and is serving.
func (b *Bridge) Ready() error {
	if !b.ready.Load() {
		return errors.New("the Kubernetes bridge has not yet read the cluster")
	}
	return nil
}

// Run serves until ctx ends, and then returns nil. It waits out an API server that is down.
func (b *Bridge) Run(ctx context.Context) error {
	defer b.core.reconciler.Close()
	defer b.devices.reconciler.Close()
	var watches sync.WaitGroup
	defer watches.Wait()
	g, running := errgroup.WithContext(logr.NewContext(ctx, logr.FromSlogHandler(b.log.Handler())))

	// First, so that no name can be enrolled unchecked while the cluster is being read.
	g.Go(func() error { return b.client.Gate(running, b.admit) })
	g.Go(func() error {
		err := b.cluster.follow(running, &watches, b.core.graph, kindNode, kindPod, kindConfigMap, kindSecret, kindClaim, kindVolume, kindAttachment)
		if err != nil {
			return err
		}
		g.Go(func() error { return b.core.reconciler.Run(running) })
		g.Go(func() error { return b.client.HandleStock(running, b.answer) })
		g.Go(func() error { return b.runDevices(running, &watches) })
		b.ready.Store(true)
		b.log.Info("serving edges for Kubernetes")
		for broker.Sleep(running, sweepEvery) {
			b.contents.sweep(b.core.graph)
		}
		return nil
	})
	if err := g.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (b *Bridge) runDevices(ctx context.Context, watches *sync.WaitGroup) error {
	if err := b.awaitDeviceCRDs(ctx); err != nil {
		return err
	}
	if err := b.cluster.follow(ctx, watches, b.devices.graph, kindDevice, kindModel); err != nil {
		return err
	}
	b.log.Info("serving devices")
	return b.devices.reconciler.Run(ctx)
}

// admit keeps an edge from taking the name of one of the cluster's other nodes, and so its pods' Secrets.
func (b *Bridge) admit(ctx context.Context, node string) error {
	o, err := b.cluster.fetch(ctx, kindNode.key("", node))
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case err == nil && !o.isEdge():
		b.requests.WithLabelValues("enrolment", "denied").Inc()
		return fmt.Errorf("%w: the cluster has a Node %q that is not an edge node", identity.ErrDenied, node)
	}
	return err
}
