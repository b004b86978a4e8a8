// Package apis registers the kinds of the farhub.io API group.
//
// Every version converts to and from one internal form, which is all that the
// server's logic sees. That form is made of v1's Go types, as is each kind that
// a version leaves unchanged, so no type is written twice.
package apis

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.37.2 --output-file zz_deepcopy.go ./v1 ./v1alpha1
//go:generate go run k8s.io/kube-openapi/cmd/openapi-gen@v0.0.0-20260721132016-d427ff9ee9ad --output-dir openapi --output-pkg github.com/farhub-io/farhub/pkg/apis/openapi --output-file zz_openapi.go --output-model-name-file zz_model_name.go --report-filename /dev/null --readonly-pkg k8s.io/apimachinery/pkg/apis/meta/v1,k8s.io/apimachinery/pkg/runtime,k8s.io/apimachinery/pkg/version,k8s.io/apimachinery/pkg/util/intstr ./v1 ./v1alpha1 k8s.io/apimachinery/pkg/apis/meta/v1 k8s.io/apimachinery/pkg/runtime k8s.io/apimachinery/pkg/version k8s.io/apimachinery/pkg/util/intstr

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apis/v1alpha1"
)

// Group is the name of the API group.
const Group = "farhub.io"

// Version returns one version of the group.
func Version(name string) schema.GroupVersion {
	return schema.GroupVersion{Group: Group, Version: name}
}

// NewScheme returns a scheme of every version, for a server or a client.
func NewScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	stable, alpha, internal := Version("v1"), Version("v1alpha1"), Version(runtime.APIVersionInternal)
	for _, version := range []schema.GroupVersion{stable, alpha, internal} {
		s.AddKnownTypes(version,
			&v1.EdgeNode{}, &v1.EdgeNodeList{}, &v1.Hub{}, &v1.HubList{}, &v1.JoinToken{}, &v1.JoinTokenList{},
			&v1.Queue{}, &v1.Action{}, &v1.Call{})
	}
	for _, version := range []schema.GroupVersion{stable, internal} {
		s.AddKnownTypes(version, &v1.Message{}, &v1.MessageList{}, &v1.MessageBatch{}, &v1.Rollout{}, &v1.RolloutList{})
	}
	s.AddKnownTypes(alpha,
		&v1alpha1.Message{}, &v1alpha1.MessageList{}, &v1alpha1.MessageBatch{}, &v1alpha1.Rollout{}, &v1alpha1.RolloutList{})
	for _, version := range []schema.GroupVersion{stable, alpha, {Version: "v1"}} {
		metav1.AddToGroupVersion(s, version)
	}
	utilruntime.Must(v1alpha1.AddConversions(s))
	utilruntime.Must(s.SetVersionPriority(stable, alpha))
	return s
}
