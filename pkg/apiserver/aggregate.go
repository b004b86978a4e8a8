package apiserver

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/farhub-io/farhub/pkg/apis"
	"github.com/farhub-io/farhub/pkg/identity"
)

// Aggregation makes the API part of a cluster's, under the cluster's RBAC.
type Aggregation struct {
	// Kubeconfig is a file that reaches the cluster. Empty means the pod's own account.
	Kubeconfig string
	Service    Service
}

// Service is the Kubernetes Service in front of the dispatchers' API.
type Service struct {
	Namespace, Name string
	Port            uint16
}

// UnmarshalText reads NAMESPACE/NAME:PORT.
func (s *Service) UnmarshalText(text []byte) error {
	host, port, _ := net.SplitHostPort(string(text)) // on an error the checks below fail
	namespace, name, _ := strings.Cut(host, "/")
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || validation.IsDNS1123Label(namespace) != nil || validation.IsDNS1123Label(name) != nil {
		return fmt.Errorf("%q is not a Service: write NAMESPACE/NAME:PORT", text)
	}
	*s = Service{namespace, name, uint16(number)}
	return nil
}

// host is the name that the cluster expects in the API's certificate.
func (s Service) host() string { return s.Name + "." + s.Namespace + ".svc" }

// delegate has config ask the cluster who a caller is and what they may do.
func (a *Aggregation) delegate(config *server.Config) error {
	who, what := options.NewDelegatingAuthenticationOptions(), options.NewDelegatingAuthorizationOptions()
	who.RemoteKubeConfigFile, what.RemoteKubeConfigFile = a.Kubeconfig, a.Kubeconfig
	if err := who.ApplyTo(&config.Authentication, config.SecureServing, nil); err != nil {
		return fmt.Errorf("defer authentication to the cluster: %w", err)
	}
	if err := what.ApplyTo(&config.Authorization); err != nil {
		return fmt.Errorf("defer authorization to the cluster: %w", err)
	}
	return nil
}

// register applies an APIService for each version. Farhub does this itself,
// since its CA does not exist yet when a chart is rendered.
func (a *Aggregation) register(ctx context.Context, versions []schema.GroupVersion, ca *identity.CA) error {
	caPEM, err := cert.EncodeCertificates(ca.Cert)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", a.Kubeconfig)
	if err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	services := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	for i, version := range versions {
		name := version.Version + "." + apis.Group
		_, err := client.Resource(services).Apply(ctx, name, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": services.GroupVersion().String(), "kind": "APIService",
			"metadata": map[string]any{"name": name},
			"spec": map[string]any{
				"group": apis.Group, "version": version.Version, "caBundle": caPEM,
				"groupPriorityMinimum": 1000, "versionPriority": 100 - i,
				"service": map[string]any{"namespace": a.Service.Namespace, "name": a.Service.Name, "port": a.Service.Port},
			},
		}}, metav1.ApplyOptions{FieldManager: "farhub", Force: true})
		if err != nil {
			return fmt.Errorf("register APIService %s: %w", name, err)
		}
	}
	return nil
}
