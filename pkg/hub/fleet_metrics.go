package hub

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
)

// fleetMetrics describe the whole store. Only the hub that keeps house exports them, so they do not multiply with the
// replicas.
type fleetMetrics struct {
	current atomic.Pointer[[]prometheus.Metric]
}

// Describe sends nothing, which is how a collector says that its metrics come and go.
func (*fleetMetrics) Describe(chan<- *prometheus.Desc) {}

func (f *fleetMetrics) Collect(out chan<- prometheus.Metric) {
	if current := f.current.Load(); current != nil {
		for _, m := range *current {
			out <- m
		}
	}
}

type metricList []prometheus.Metric

// add takes at most one label, as a name and a value.
func (l *metricList) add(name, help string, value float64, label ...string) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	half := len(label) / 2
	*l = append(*l, prometheus.MustNewConstMetric(prometheus.NewDesc("farhub_fleet_"+name, help, label[:half], nil), kind, value, label[half:]...))
}

func (f *fleetMetrics) update(ctx context.Context, conn *broker.Conn, census *mailbox.Census, hubs presence.Hubs) error {
	var list metricList
	list.addNodes(census, hubs)
	list.add("hubs", "Live hubs.", float64(len(hubs)))
	for _, stream := range append([]*broker.Stream{conn.Bodies, conn.Events}, conn.Shards...) {
		state, err := stream.State(ctx, "")
		if err != nil {
			return err
		}
		list.add("store_bytes", "Size of a stream.", float64(state.Bytes), "stream", stream.Name)
		list.add("store_limit_bytes", "Size at which a stream refuses sends.", float64(stream.Limit()), "stream", stream.Name)
		list.add("store_copies", "Copies of a stream that are up to date.", float64(state.Copies), "stream", stream.Name)
		if stream == conn.Events {
			list.add("unread_events", "Events that some group has yet to read.", float64(state.Msgs))
		}
	}
	list.add("store_wanted_copies", "Copies that each stream should have.", float64(conn.Install.Replicas))
	f.current.Store((*[]prometheus.Metric)(&list))
	return nil
}

func (l *metricList) addNodes(census *mailbox.Census, hubs presence.Hubs) {
	var totals mailbox.Totals
	var accepted uint64
	var bytes, conflicts int
	var expiry time.Time
	nodes, oldest := map[string]int{"online": 0, "offline": 0}, map[string]time.Duration{"online": 0, "offline": 0}
	entries := map[string]int{"pending": 0, "stuck": 0, "set_aside": 0}
	for _, s := range census.Nodes {
		accepted += s.Accepted
		for i, n := range s.Totals.Ended {
			totals.Ended[i] += n
		}
		for i, n := range s.Totals.Refused {
			totals.Refused[i] += n
		}
		if !s.Exists() {
			continue
		}
		node, status := hubs.Judge(s), "offline"
		if node.Online {
			status = "online"
		}
		if nodes[status]++; node.Conflict {
			conflicts++
		}
		if s.Backlog.Pending > 0 {
			oldest[status] = max(oldest[status], time.Since(s.Backlog.Oldest))
		}
		if at := s.Identity.NotAfter; !at.IsZero() && (expiry.IsZero() || at.Before(expiry)) {
			expiry = at
		}
		entries["pending"] += s.Backlog.Pending - s.Stuck
		entries["stuck"] += s.Stuck
		entries["set_aside"] += s.Backlog.SetAside
		bytes += s.Backlog.Bytes
	}

	for status, n := range nodes {
		l.add("nodes", "Known nodes.", float64(n), "status", status)
		l.add("oldest_pending_seconds", "Age of the oldest pending entry, by its node's status.", oldest[status].Seconds(), "status", status)
	}
	for status, n := range entries {
		l.add("backlog_entries", "Entries that have not ended.", float64(n), "status", status)
	}
	l.add("backlog_bytes", "Size of those entries, as quotas count it.", float64(bytes))
	l.add("name_conflicts", "Names that two edges are using.", float64(conflicts))
	l.add("accepted_total", "Entries accepted, from every sender.", float64(accepted))
	for outcome := mailbox.Acked; outcome <= mailbox.Dropped; outcome++ {
		l.add("outcomes_total", "Entries by what became of them.", float64(totals.Ended[outcome]), "outcome", outcome.String())
	}
	for cause, n := range totals.Refused {
		l.add("refused_total", "Sends refused, from every sender.", float64(n), "reason", mailbox.Cause(cause).String())
	}
	if !expiry.IsZero() {
		l.add("certificate_expiry_timestamp_seconds", "When the first node certificate expires.", float64(expiry.Unix()))
	}
}
