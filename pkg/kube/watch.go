package kube

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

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

// stoppable keeps a reflector out of a wait that ignores its context. After a refused connection for a streaming list
// it sleeps for up to a minute. Any other error has it try a plain list, and then wait in a way that can be ended.
func stoppable(lw *cache.ListWatch) *cache.ListWatch {
	start := lw.WatchFuncWithContext
	lw.WatchFuncWithContext = func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
		w, err := start(ctx, o)
		if o.SendInitialEvents != nil && utilnet.IsConnectionRefused(err) {
			return nil, errors.New(err.Error())
		}
		return w, err
	}
	return lw
}

// follow keeps some kinds current in g until ctx ends, on goroutines of wg. It
// returns once all of them have been read in full.
func (c *cluster) follow(ctx context.Context, wg *sync.WaitGroup, g *graph, kinds ...kind) error {
	var feeds []*feed
	for _, k := range kinds {
		f := &feed{graph: g, kind: k, listed: make(chan struct{})}
		feeds = append(feeds, f)
		reflector := cache.NewReflectorWithOptions(stoppable(c.listWatch(k)), nil, f,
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
