package main

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/farhub-io/farhub/pkg/kube"
)

// clusterFlags say how to reach Kubernetes. There is no default, so that no command acts on a cluster by accident.
type clusterFlags struct {
	Kubeconfig string `xor:"cluster" type:"path" placeholder:"FILE" group:"Kubernetes" help:"Use the cluster of this kubeconfig's current context."`
	InCluster  bool   `xor:"cluster" group:"Kubernetes" help:"Use the cluster that this pod runs in."`
}

// restConfig returns nil if no cluster was named.
func (f clusterFlags) restConfig() (*rest.Config, error) {
	switch {
	case f.InCluster:
		return rest.InClusterConfig()
	case f.Kubeconfig == "":
		return nil, nil
	}
	// Not BuildConfigFromFlags, which takes an empty file in a pod to mean that pod's cluster.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: f.Kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}

func (f clusterFlags) requiredConfig() (*rest.Config, error) {
	config, err := f.restConfig()
	if config == nil && err == nil {
		err = errors.New("name a cluster with --kubeconfig or --in-cluster")
	}
	return config, err
}

// startBridge is the part of `serve` that joins edges to the cluster, if there is one.
func (f clusterFlags) startBridge(ctx context.Context, s *serving) error {
	config, err := f.restConfig()
	if config == nil {
		return err
	}
	bridge, err := kube.New(s.client, config, s.ops.Registry)
	if err != nil {
		return err
	}
	s.ops.Require(bridge.Ready)
	s.group.Go(func() error { return bridge.Run(ctx) })
	return nil
}
