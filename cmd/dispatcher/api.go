package main

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/farhub-io/farhub/cmd/internal/cli"
	"github.com/farhub-io/farhub/pkg/apiserver"
	"github.com/farhub-io/farhub/pkg/apiserver/page"
)

// apiAddr is the flag that `serve` and `kubeconfig` share.
type apiAddr struct {
	APIAddr string `name:"api-addr" default:"127.0.0.1:9443" help:"Address of the REST API and its page. Empty turns them off."`
}

type apiFlags struct {
	apiAddr
	APIAdvertise []string           `name:"api-advertise" placeholder:"NAME,IP" help:"Names by which clients reach the API, for its certificate."`
	APIService   *apiserver.Service `name:"api-service" placeholder:"NAMESPACE/NAME:PORT" help:"Register the API with the cluster behind this Service, and defer to the cluster's RBAC."`
}

func (c *serveCmd) startAPI(ctx context.Context, s *serving) error {
	cfg := apiserver.Config{Client: s.client, Tracker: s.tracker, Names: c.APIAdvertise, Metrics: s.ops.Registry}
	if service := c.APIService; service != nil {
		if c.APIAddr == "" || c.Kubeconfig == "" && !c.InCluster {
			return errors.New("--api-service needs --api-addr, and --kubeconfig or --in-cluster")
		}
		cfg.Aggregation = &apiserver.Aggregation{Kubeconfig: c.Kubeconfig, Service: *service}
	}
	if c.APIAddr == "" {
		return nil
	}
	klog.SetLogger(logr.FromSlogHandler(s.log.Handler()).V(1)) // Kubernetes' libraries: errors, and the rest at debug level
	var err error
	if cfg.Listener, err = cli.Listen("--api-addr", c.APIAddr); err != nil {
		return err
	}
	server, err := apiserver.New(ctx, cfg)
	if err != nil {
		return errors.Join(err, cfg.Listener.Close())
	}
	s.group.Go(func() error {
		defer server.Close()
		return server.Run(ctx)
	})
	addr := cfg.Listener.Addr().String()
	s.log.Info("serving the API", "api-addr", addr, "page", "https://"+addr+page.Prefix)
	return nil
}
