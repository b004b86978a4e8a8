package podbench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/bench"
	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/pkg/wire"
)

func (f *fleet) podDelivery(batch string, i int) delivery {
	return delivery{f.nodes[i%len(f.nodes)].Name, fmt.Sprintf("%s/pod/%s-%d", f.name, batch, i)}
}

func (f *fleet) awaitPods(batch string, n int) *arrivals {
	prefix := f.name + "/pod/" + batch + "-"
	return f.await(n, func(e *wire.Envelope) bool { return strings.HasPrefix(e.Route.Resource, prefix) })
}

func (f *fleet) createPod(ctx context.Context, batch string, i int, configMap *corev1.ConfigMap) error {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: batch + "-" + strconv.Itoa(i)},
		Spec: corev1.PodSpec{
			NodeName:   f.podDelivery(batch, i).node,
			Containers: []corev1.Container{{Name: "app", Image: "app.invalid/app:1"}},
		},
	}
	if configMap != nil {
		pod.Spec.Volumes = []corev1.Volume{{Name: "settings", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: configMap.Name}},
		}}}
	}
	_, err := f.Client.CoreV1().Pods(f.name).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func (f *fleet) createPods(ctx context.Context, batch string, n int, configMap *corev1.ConfigMap) error {
	return bench.Each(ctx, n, writers, func(ctx context.Context, i int) error { return f.createPod(ctx, batch, i, configMap) })
}

// deliver creates n pods across the nodes and returns the time until all are acked.
func (f *fleet) deliver(ctx context.Context, batch string, n int, configMap *corev1.ConfigMap) (time.Duration, error) {
	arrivals, start := f.awaitPods(batch, n), time.Now()
	if err := f.createPods(ctx, batch, n, configMap); err != nil {
		return 0, err
	}
	end, err := arrivals.wait(ctx)
	return end.Sub(start), err
}

// Throughput creates pods as fast as the API server takes them, and times them
// from the first create to the last ack.
func (t Target) Throughput(ctx context.Context, nodes, podsEach int, ackDelay time.Duration) ([]bench.Figure, error) {
	return t.measure(ctx, nodes, func(f *fleet) ([]bench.Figure, error) {
		f.ackDelay = ackDelay
		if err := f.join(ctx, nil); err != nil {
			return nil, err
		}
		before, pods := t.PIDs.Usage(), nodes*podsEach
		took, err := f.deliver(ctx, "pod", pods, nil)
		if err != nil {
			return nil, err
		}
		figures := []bench.Figure{bench.PerSecond("acked pods", pods, took)}
		if len(t.PIDs) == 0 {
			return figures, nil
		}
		err = pause(ctx, settle) // Recording the last acks is part of the cost.
		return append(figures, bench.Millis("CPU per pod", (t.PIDs.Usage().CPU-before.CPU)/time.Duration(pods))), err
	})
}

// Latency creates 20 pods a second, and times each to its receipt: from when
// the create was sent, and from when it returned. A pod that arrives before the
// create returns counts as zero.
func (t Target) Latency(ctx context.Context, nodes, podsEach int) ([]bench.Figure, error) {
	return t.measure(ctx, nodes, func(f *fleet) ([]bench.Figure, error) {
		if err := f.join(ctx, nil); err != nil {
			return nil, err
		}
		pods := nodes * podsEach
		sent, returned := make([]time.Time, pods), make([]time.Time, pods)
		arrivals, tick := f.awaitPods("pod", pods), time.Tick(50*time.Millisecond)
		for i := range pods {
			<-tick
			sent[i] = time.Now()
			if err := f.createPod(ctx, "pod", i, nil); err != nil {
				return nil, err
			}
			returned[i] = time.Now()
		}
		if _, err := arrivals.wait(ctx); err != nil {
			return nil, err
		}
		percentiles := func(name string, from []time.Time) []bench.Figure {
			took := make([]time.Duration, pods)
			for i := range took {
				took[i] = max(0, arrivals.at[f.podDelivery("pod", i)].Sub(from[i]))
			}
			slices.Sort(took)
			return []bench.Figure{bench.Millis(name+", p50", took[(pods-1)/2]), bench.Millis(name+", p99", took[(pods-1)*99/100])}
		}
		return append(percentiles("create to receipt", sent), percentiles("create returned to receipt", returned)...), nil
	})
}

// CatchUp creates pods while the nodes are away, and times them from the start
// of reconnecting to the last ack.
func (t Target) CatchUp(ctx context.Context, nodes, podsEach int) ([]bench.Figure, error) {
	return t.measure(ctx, nodes, func(f *fleet) ([]bench.Figure, error) {
		if err := f.join(ctx, nil); err != nil {
			return nil, err
		}
		f.disconnect()
		pods := nodes * podsEach
		arrivals := f.awaitPods("pod", pods)
		if err := errors.Join(pause(ctx, settle), f.createPods(ctx, "pod", pods, nil), pause(ctx, settle)); err != nil {
			return nil, err
		}
		start := time.Now()
		if err := f.connect(ctx); err != nil {
			return nil, err
		}
		end, err := arrivals.wait(ctx)
		return []bench.Figure{bench.Millis("catch-up", end.Sub(start))}, err
	})
}

// FanOut times a ConfigMap that every node uses, from sending an update until
// all have it: one update alone, then the last of ten sent 100 ms apart.
func (t Target) FanOut(ctx context.Context, nodes int) ([]bench.Figure, error) {
	return t.measure(ctx, nodes, func(f *fleet) ([]bench.Figure, error) {
		settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
		if err := f.join(ctx, settings); err != nil {
			return nil, err
		}
		// cloudcore sends none until it is asked.
		err := bench.Each(ctx, nodes, writers, func(ctx context.Context, i int) error {
			reply, err := f.links[i].Ask(ctx, hollow.Kubelet("query", f.name+"/configmap/settings"), nil)
			if err != nil {
				return err
			}
			return f.links[i].Ack(ctx, reply)
		})
		if err != nil {
			return nil, err
		}
		one, err := f.update(ctx, settings, 1)
		if err != nil {
			return nil, err
		}
		ten, err := f.update(ctx, settings, 10)
		return []bench.Figure{bench.Millis("one update", one), bench.Millis("last of ten updates", ten)}, err
	})
}

func (f *fleet) update(ctx context.Context, settings *corev1.ConfigMap, times int) (time.Duration, error) {
	if err := pause(ctx, 5*settle); err != nil {
		return 0, err
	}
	value := func(i int) string { return fmt.Sprintf("update %d of %d.", i+1, times) }
	last := []byte(value(times - 1))
	arrivals := f.await(len(f.nodes), func(e *wire.Envelope) bool { return bytes.Contains(e.Body, last) })
	var start time.Time
	tick := time.Tick(100 * time.Millisecond)
	for i := range times {
		<-tick
		settings.Data, start = map[string]string{"value": value(i)}, time.Now()
		if _, err := f.Client.CoreV1().ConfigMaps(f.name).Update(ctx, settings, metav1.UpdateOptions{}); err != nil {
			return 0, err
		}
	}
	end, err := arrivals.wait(ctx)
	return end.Sub(start), err
}

// Idle connects nodes that then do nothing. Memory is the growth since before
// they enrolled, so it means most on a cloud side that has just started.
func (t Target) Idle(ctx context.Context, nodes int) ([]bench.Figure, error) {
	before := t.PIDs.Usage()
	return t.measure(ctx, nodes, func(f *fleet) ([]bench.Figure, error) {
		start := time.Now()
		if err := f.connect(ctx); err != nil {
			return nil, err
		}
		figures := []bench.Figure{bench.PerSecond("connects", nodes, time.Since(start))}
		if len(t.PIDs) == 0 {
			return figures, nil
		}
		err := pause(ctx, 10*settle)
		return append(figures, bench.KiBEach("RSS per connection", t.PIDs.Usage().RSS-before.RSS, nodes)), err
	})
}
