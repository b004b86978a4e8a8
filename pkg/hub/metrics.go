package hub

import (
	"math/bits"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/delivery"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/transport"
	"github.com/farhub-io/farhub/pkg/wire"
)

// metrics are this replica's own, so summing over replicas gives the fleet's. No label names a node.
type metrics struct {
	connections, closes, enrolments *prometheus.CounterVec
	calls, requests, events         *prometheus.CounterVec
	failedTries                     *prometheus.CounterVec
	firstSends, resends, acks       prometheus.Counter
	unmatched, foreign, throttled   prometheus.Counter
	eventsExpired                   prometheus.Counter
	deliveryTime, requestTime       prometheus.Histogram
	fleet                           fleetMetrics

	ackBuckets [presence.LatencyBucketCount]atomic.Uint64 // for the lease
}

func newMetrics(h *Hub) *metrics {
	f := promauto.With(h.cfg.Metrics)
	counter := func(name, help string) prometheus.Counter {
		return f.NewCounter(prometheus.CounterOpts{Name: "farhub_" + name + "_total", Help: help})
	}
	// Series start at zero, so that the first increase shows in a rate.
	counters := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vec := f.NewCounterVec(prometheus.CounterOpts{Name: "farhub_" + name + "_total", Help: help}, strings.Fields(label))
		for _, value := range values {
			vec.WithLabelValues(strings.Fields(value)...)
		}
		return vec
	}
	histogram := func(name, help string) prometheus.Histogram {
		return f.NewHistogram(prometheus.HistogramOpts{Name: "farhub_" + name + "_seconds", Help: help, Buckets: prometheus.ExponentialBuckets(0.0005, 2, 20)})
	}
	gauge := func(name, help string, value func() float64) {
		f.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	var closes, admissions []string
	for _, reason := range []wire.Reason{
		wire.ReasonClosed, wire.ReasonLinkLost, wire.ReasonKeepalive, wire.ReasonWriteTimeout, wire.ReasonBadFrame,
		wire.ReasonReplaced, wire.ReasonConflict, wire.ReasonDrain, wire.ReasonStore, wire.ReasonRevoked, wire.ReasonDeleted,
	} {
		closes = append(closes, string(reason))
	}
	for _, result := range []wire.Reason{"accepted", wire.ReasonNodeLimit, wire.ReasonIdentity, wire.ReasonRetired, wire.ReasonStore} {
		admissions = append(admissions, transport.WebSocket+" "+string(result), transport.QUIC+" "+string(result))
	}

	writes := counters("writes", "Stored entries written to nodes.", "attempt")
	m := &metrics{
		connections: counters("connections", "Connections accepted, or refused by reason.", "transport result", admissions...),
		closes:      counters("closes", "Connections closed.", "reason", closes...),
		enrolments:  counters("enrolments", "Requests for a node certificate.", "kind result", "join issued", "join denied", "renewal issued", "renewal denied"),
		calls:       counters("calls", "Calls to nodes.", "result", "answered", "timeout", broker.FailureOffline, broker.FailureLost, broker.FailureBusy),
		requests:    counters("requests", "Requests from nodes.", "result", "answered", "no_handler", "timeout", "busy", "failed"),
		events:      counters("events", "Events from nodes, stored or refused by reason.", "result", "stored", "quota", "store_full", "store_unavailable"),
		failedTries: counters("failed_tries", "Writes that were not acked.", "reason", "timeout", "refused", "disconnected", "body_missing"),
		firstSends:  writes.WithLabelValues("first"), resends: writes.WithLabelValues("resend"),
		acks:          counter("acks", "Acks of stored entries."),
		unmatched:     counter("unmatched_replies", "Acks and replies that nothing was waiting for. A stock edge acks most replies."),
		foreign:       counter("foreign_messages", "Messages on Farhub's NATS subjects that are not Farhub's."),
		throttled:     counter("throttled_seconds", "Time for which nodes were not read because they sent too fast."),
		eventsExpired: counter("events_expired", "Events that expired before every group had read them."),
		deliveryTime:  histogram("delivery", "Time from accepting an entry to its ack, time offline included."),
		requestTime:   histogram("request", "Time to answer a node's request."),
	}
	connected := func() float64 { return float64(h.connected.Load()) }
	gauge("farhub_connected_nodes", "Nodes connected to this hub.", connected)
	gauge("KubeEdge_CloudHub_connected_nodes", "Nodes connected to this hub, under CloudHub's name.", connected)
	gauge("farhub_node_limit", "Nodes that this hub will hold.", func() float64 { return float64(h.cfg.NodeLimit) })
	gauge("farhub_store_silence_seconds", "Time since the store last answered this hub.", func() float64 { return h.conn.Silence().Seconds() })
	gauge("farhub_ca_expiry_timestamp_seconds", "When the CA expires.", func() float64 { return float64(h.keys.ca().Cert.NotAfter.Unix()) })
	h.cfg.Metrics.MustRegister(&m.fleet)
	return m
}

func (m *metrics) observeAck(took time.Duration) {
	took = max(took, 1) // the sender's clock may be ahead
	m.acks.Inc()
	m.deliveryTime.Observe(took.Seconds())
	m.ackBuckets[min(bits.Len64(uint64((took-1)/presence.LatencyBound(0))), presence.LatencyBucketCount-1)].Add(1)
}

func (m *metrics) observeResult(r delivery.Result) {
	if r.Verdict < delivery.Failed {
		return
	}
	reason := "timeout"
	switch {
	case r.Reason == delivery.Disconnected:
		reason = "disconnected"
	case r.Reason == bodies.ErrMissing.Error():
		reason = "body_missing"
	case strings.HasPrefix(r.Reason, refusedByEdge):
		reason = "refused"
	}
	m.failedTries.WithLabelValues(reason).Inc()
}
