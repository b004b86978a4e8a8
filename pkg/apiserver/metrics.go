package apiserver

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/farhub-io/farhub/pkg/apiserver/revlog"
	"github.com/farhub-io/farhub/pkg/broker"
)

// exportSize adds the API's stream to the metrics that a hub has for the others,
// since a hub is not allowed to look at this one. registry may be nil.
func exportSize(registry prometheus.Registerer, log *revlog.Log) {
	gauge := func(name, help string, value func() int64) {
		opts := prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"stream": broker.APIStreamName}}
		promauto.With(registry).NewGaugeFunc(opts, func() float64 { return float64(value()) })
	}
	gauge("farhub_fleet_store_bytes", "Size of a stream.", log.Size)
	gauge("farhub_fleet_store_limit_bytes", "Size at which a stream refuses sends.", log.Limit)
}
