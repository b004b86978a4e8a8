package page

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/presence"
)

const (
	sampleEvery = time.Second
	keptSamples = 120
	// window is how many samples a rate is taken over. Hubs report only every
	// few seconds, so a shorter one would show spikes that did not happen.
	window = 5
)

// point is what the charts show of one moment.
type point struct {
	Time int64   `json:"time"` // Unix milliseconds
	Rate float64 `json:"rate"`
	// P50 and P99 are in milliseconds, and absent when nothing was acked.
	P50 float64 `json:"p50,omitzero"`
	P99 float64 `json:"p99,omitzero"`
}

// sample is the fleet at one moment.
type sample struct {
	point
	Nodes    int          `json:"nodes"`
	Online   int          `json:"online"`
	Backlog  int          `json:"backlog"`
	Stuck    int          `json:"stuck"`
	Hubs     []hubRow     `json:"hubs,omitempty"`
	Rollouts []rolloutRow `json:"rollouts,omitempty"`
	Error    string       `json:"error,omitempty"`
}

type hubRow struct {
	Name     string  `json:"name"`
	Nodes    int     `json:"nodes"`
	Draining bool    `json:"draining"`
	Rate     float64 `json:"rate"`
}

type rolloutRow struct {
	Name   string           `json:"name"`
	Status v1.RolloutStatus `json:"status"`
}

// reading is the hubs' counters at one moment.
type reading struct {
	at   time.Time
	hubs presence.Hubs
}

// Run takes samples until ctx ends, and then ends the viewers' streams.
func (p *Page) Run(ctx context.Context) {
	defer p.samples.Shutdown()
	var readings []reading
	for ok := true; ok; ok = broker.Sleep(ctx, sampleEvery) {
		now := reading{time.Now(), p.sources.Presence.Hubs()}
		readings = append(readings[max(0, len(readings)-window):], now)
		s := measure(readings[0], now)
		p.count(ctx, s)

		p.mu.Lock()
		if last := len(p.history) - 1; last >= 0 {
			p.history[last] = &sample{point: p.history[last].point} // only the charts look back
		}
		p.history = append(p.history[max(0, len(p.history)-keptSamples):], s)
		_ = p.samples.Send(ctx, s) // fails only after Shutdown
		p.mu.Unlock()
	}
}

// measure turns the growth of the hubs' counters into rates and latencies.
func measure(then, now reading) *sample {
	s := &sample{point: point{Time: now.at.UnixMilli()}}
	var buckets [presence.LatencyBucketCount]float64
	for _, id := range slices.Sorted(maps.Keys(now.hubs)) {
		hub := now.hubs[id]
		row := hubRow{Name: id, Nodes: hub.Nodes, Draining: hub.Draining}
		if old, known := then.hubs[id]; known && hub.Acked > old.Acked {
			row.Rate = float64(hub.Acked-old.Acked) / now.at.Sub(then.at).Seconds()
			for i := range min(len(buckets), len(hub.LatencyBuckets), len(old.LatencyBuckets)) {
				buckets[i] += float64(hub.LatencyBuckets[i] - old.LatencyBuckets[i])
			}
		}
		s.Rate, s.Hubs = s.Rate+row.Rate, append(s.Hubs, row)
	}
	s.P50, s.P99 = quantile(buckets[:], 0.5), quantile(buckets[:], 0.99)
	return s
}

// quantile interpolates within a bucket. It returns milliseconds, or 0 for no data.
func quantile(buckets []float64, q float64) float64 {
	var rank, low float64
	for _, n := range buckets {
		rank += q * n
	}
	for i, n := range buckets {
		high := presence.LatencyBound(i).Seconds() * 1000
		if n > 0 && rank <= n {
			return low + (high-low)*rank/n
		}
		rank, low = rank-n, high
	}
	return 0
}

func (p *Page) count(ctx context.Context, s *sample) {
	for _, n := range p.sources.Presence.Nodes() {
		s.Nodes, s.Backlog, s.Stuck = s.Nodes+1, s.Backlog+n.Backlog.Pending, s.Stuck+stuck(n)
		if n.Online {
			s.Online++
		}
	}
	rollouts, err := p.sources.Rollouts.All(ctx)
	if err != nil {
		s.Error = err.Error()
	}
	for _, r := range rollouts {
		s.Rollouts = append(s.Rollouts, rolloutRow{r.Name, r.Status})
	}
}

func stuck(n *presence.Node) int { return n.Stuck + n.Backlog.SetAside }
