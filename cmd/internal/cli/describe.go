package cli

import (
	"cmp"
	"path"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// describe exports what a replica is and whether it is ready, so that alerts need not know how its job is named.
func (o *Ops) describe() {
	info, _ := debug.ReadBuildInfo()
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"program": path.Base(info.Path)}, o.Registry))
	metrics.NewGauge(prometheus.GaugeOpts{
		Name: "farhub_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": cmp.Or(Release, info.Main.Version)},
	}).Set(1)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "farhub_ready", Help: "1 if /readyz succeeds."}, func() float64 {
		if o.ready() != nil {
			return 0
		}
		return 1
	})
}
