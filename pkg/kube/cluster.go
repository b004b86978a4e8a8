package kube

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// cluster reads and watches the API server by kind and key.
type cluster struct {
	kubernetes.Interface
	custom   dynamic.Interface
	metadata metadata.Interface
}

func newCluster(config *rest.Config, log *slog.Logger) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "farhub"
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// A shared client-side limit would make one node's lease wait behind
	// another's burst. The hubs limit each node, and the API server the whole.
	config.QPS = -1
	// Otherwise the API server compresses each event of a watch that began as a list.
	config.DisableCompression = true
	config.WarningHandlerWithContext = warningLog{newSparseLog(log)}
	outages := newSparseLog(log)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return outageLog{next, outages} })
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &cluster{}
	if c.Interface, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	if c.custom, err = dynamic.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	c.metadata, err = metadata.NewForConfigAndClient(config, client)
	return c, err
}

func (c *cluster) restClient(k kind) rest.Interface {
	if k == kindAttachment {
		return c.StorageV1().RESTClient()
	}
	return c.CoreV1().RESTClient()
}

// fetch reads the latest version of an object, past every cache.
func (c *cluster) fetch(ctx context.Context, k key) (*object, error) {
	info := k.kind.info()
	if info.gvk.Group == deviceGroup {
		u, err := c.custom.Resource(k.kind.resource()).Namespace(k.namespace).Get(ctx, k.name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return newObject(k.kind, u)
	}
	v, err := c.restClient(k.kind).Get().NamespaceIfScoped(k.namespace, info.scope == "").
		Resource(k.kind.resource().Resource).Name(k.name).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	return toObject(k.kind, v)
}

// podsOn reads the latest pods of a node.
func (c *cluster) podsOn(ctx context.Context, node string) ([]*object, error) {
	list, err := c.CoreV1().Pods(corev1.NamespaceAll).List(ctx,
		metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String()})
	if err != nil {
		return nil, err
	}
	pods := make([]*object, len(list.Items))
	for i := range list.Items {
		if pods[i], err = newObject(kindPod, &list.Items[i]); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

func toObject(k kind, v any) (*object, error) {
	o, ok := v.(apiObject)
	if !ok {
		return nil, fmt.Errorf("the API server sent a %T for a %s", v, k)
	}
	return newObject(k, o)
}
