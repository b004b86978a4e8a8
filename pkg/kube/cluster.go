package kube

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// cluster reads and watches the API server by kind and key.
type cluster struct {
	kubernetes.Interface
	custom   dynamic.Interface
	metadata metadata.Interface
}

func newCluster(config *rest.Config) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "farhub"
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// A shared client-side limit would make one node's lease wait behind
	// another's burst. The hubs limit each node, and the API server the whole.
	config.QPS = -1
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

func (c *cluster) listWatch(k kind) *cache.ListWatch {
	switch k {
	case kindConfigMap, kindSecret:
		r := c.metadata.Resource(k.resource())
		return &cache.ListWatch{WatchFuncWithContext: r.Watch,
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return r.List(ctx, o) }}
	case kindDevice, kindModel:
		r := c.custom.Resource(k.resource())
		return &cache.ListWatch{WatchFuncWithContext: r.Watch,
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return r.List(ctx, o) }}
	case kindPod:
		return cache.NewListWatchFromClient(c.restClient(k), "pods", corev1.NamespaceAll, fields.OneTermNotEqualSelector("spec.nodeName", ""))
	default:
		return cache.NewListWatchFromClient(c.restClient(k), k.resource().Resource, corev1.NamespaceAll, fields.Everything())
	}
}

// follow keeps some kinds current in g until ctx ends, on goroutines of wg. It
// returns once all of them have been read in full.
func (c *cluster) follow(ctx context.Context, wg *sync.WaitGroup, g *graph, kinds ...kind) error {
	var feeds []*feed
	for _, k := range kinds {
		f := &feed{graph: g, kind: k, listed: make(chan struct{})}
		feeds = append(feeds, f)
		reflector := cache.NewReflectorWithOptions(c.listWatch(k), nil, f,
			cache.ReflectorOptions{Name: string(k), TypeDescription: k.resource().Resource})
		wg.Go(func() { reflector.RunWithContext(ctx) })
	}
	for _, f := range feeds {
		select {
		case <-f.listed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// A feed is the store into which a reflector writes one kind.
type feed struct {
	graph  *graph
	kind   kind
	once   sync.Once
	listed chan struct{}
}

func (f *feed) Add(v any) error    { return f.event(v, true) }
func (f *feed) Update(v any) error { return f.event(v, true) }
func (f *feed) Delete(v any) error { return f.event(v, false) }
func (f *feed) Resync() error      { return nil }

func (f *feed) event(v any, exists bool) error {
	o, err := toObject(f.kind, v)
	if err != nil {
		return err
	}
	change := map[key]*object{o.key: nil}
	if exists {
		change[o.key] = o
	}
	f.graph.apply(f.kind, o.version, change, false)
	return nil
}

func (f *feed) Bookmark(resourceVersion string) error {
	version, err := parseVersion(resourceVersion)
	if err == nil {
		f.graph.apply(f.kind, version, nil, false)
	}
	return err
}

func (f *feed) Replace(list []any, resourceVersion string) error {
	version, err := parseVersion(resourceVersion)
	if err != nil {
		return err
	}
	all := make(map[key]*object, len(list))
	for _, v := range list {
		o, err := toObject(f.kind, v)
		if err != nil {
			return err
		}
		all[o.key] = o
	}
	f.graph.apply(f.kind, version, all, true)
	f.once.Do(func() { close(f.listed) })
	return nil
}
