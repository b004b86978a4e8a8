// Package apiserver serves the fleet as a Kubernetes-style API, and the page
// that shows it. A Server holds nothing of its own: any number may run on one
// store, and a client may move between them in the middle of a watch or a list.
//
// The parts, from the bottom: revlog keeps revisions in JetStream; store makes
// that Kubernetes' storage; registry makes a kind a resource; kinds are the
// kinds; fleet and rollout are the controllers; access says who may do what.
package apiserver

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"

	"github.com/farhub-io/farhub/pkg/apis"
	"github.com/farhub-io/farhub/pkg/apiserver/fleet"
	"github.com/farhub-io/farhub/pkg/apiserver/kinds"
	"github.com/farhub-io/farhub/pkg/apiserver/page"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/apiserver/rollout"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/presence"
)

// Config describes a Server. The caller closes Client and Tracker, after the Server.
type Config struct {
	Client  *dispatch.Client
	Tracker *presence.Tracker
	// Listener is served with TLS, and closed when Run returns.
	Listener net.Listener
	// Names are the host names and addresses by which clients reach the API,
	// beyond loopback and the listener's own.
	Names []string
	// Aggregation is nil without a cluster.
	Aggregation *Aggregation
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Server is one replica of the API.
type Server struct {
	cfg      Config
	scheme   *runtime.Scheme
	cert     *certificate
	log      *revlog.Log
	generic  *server.GenericAPIServer
	kinds    *kinds.Kinds
	rollouts *rollout.Source
	page     *page.Page
}

// New reads the store. Once it returns, requests wait only for Run. Close the result.
func New(ctx context.Context, cfg Config) (*Server, error) {
	conn := cfg.Client.Conn()
	s := &Server{cfg: cfg, scheme: apis.NewScheme(), cert: &certificate{conn: conn, names: cfg.names()}}
	if _, err := s.cert.renew(ctx); err != nil {
		return nil, fmt.Errorf("issue the API's certificate: %w", err)
	}
	config, err := s.configure()
	if err != nil {
		return nil, err
	}
	if s.generic, err = config.Complete(nil).New("farhub", server.NewEmptyDelegate()); err != nil {
		return nil, err
	}
	s.generic.ShutdownTimeout = 5 * time.Second
	if s.log, err = revlog.Open(ctx, conn); err != nil {
		return nil, err
	}
	exportSize(cfg.Metrics, s.log)
	resources := map[string]rest.Storage{}
	s.kinds = kinds.Register(&registry.Registry{
		Scheme: s.scheme, Log: s.log, Authorizer: config.Authorization.Authorizer, Resources: resources,
	}, cfg.Client, cfg.Tracker)
	s.rollouts = rollout.NewSource(s.kinds.Rollouts, s.kinds.Nodes, cfg.Client.Store(), cfg.Metrics)
	s.page = page.New(page.Sources{Presence: cfg.Tracker, Nodes: s.kinds.Nodes, Rollouts: s.kinds.Rollouts, Queue: s.kinds.Queue})
	s.generic.Handler.NonGoRestfulMux.UnlistedHandlePrefix(page.Prefix, s.page)

	group := server.NewDefaultAPIGroupInfo(apis.Group, s.scheme, metav1.ParameterCodec, serializer.CodecFactory{})
	group.NegotiatedSerializer = config.Serializer
	for _, version := range group.PrioritizedVersions {
		group.VersionedResourcesStorageMap[version.Version] = resources
	}
	if err := s.generic.InstallAPIGroup(&group); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (cfg Config) names() []string {
	names := append([]string{"localhost", "127.0.0.1", "::1"}, cfg.Names...)
	if addr, ok := cfg.Listener.Addr().(*net.TCPAddr); ok && !addr.IP.IsUnspecified() {
		names = append(names, addr.IP.String())
	}
	if cfg.Aggregation != nil {
		names = append(names, cfg.Aggregation.Service.host())
	}
	return names
}

// Close frees what New made. Call it after Run has returned.
func (s *Server) Close() {
	s.rollouts.Close()
	s.log.Close()
}

// Run serves until ctx ends, and then lets the requests in progress finish.
func (s *Server) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, tracker := s.cfg.Client, s.cfg.Tracker
	wg.Go(func() { s.page.Run(ctx) })
	wg.Go(func() { s.rollouts.Run(ctx) })
	wg.Go(func() { s.stayTrusted(ctx) })
	wg.Go(func() {
		fleet.Lead(ctx, client.Conn(),
			fleet.Nodes(s.kinds.Nodes, tracker), fleet.Hubs(s.kinds.Hubs, tracker),
			fleet.Tokens(s.kinds.Tokens, client), fleet.Messages(s.kinds.Messages, client.Store(), tracker),
			fleet.Job{Name: "rollouts", Every: 25 * time.Millisecond, Start: func() (fleet.Step, func()) {
				return rollout.NewTracker(s.rollouts).Step, nil
			}})
	})
	return s.generic.PrepareRun().RunWithContext(ctx)
}

// stayTrusted keeps the certificate current, and the cluster told of its CA.
func (s *Server) stayTrusted(ctx context.Context) {
	for pause := time.Duration(0); broker.Sleep(ctx, pause); {
		pause = time.Minute
		ca, err := s.cert.renew(ctx)
		if err == nil && s.cfg.Aggregation != nil {
			err = s.cfg.Aggregation.register(ctx, s.scheme.PrioritizedVersionsForGroup(apis.Group), ca)
		}
		if err != nil && ctx.Err() == nil {
			s.cfg.Client.Conn().Log.Error("cannot keep the API reachable; trying again", "error", err)
			pause = 5 * time.Second
		}
	}
}
