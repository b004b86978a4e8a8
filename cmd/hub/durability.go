package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/farhub-io/farhub/pkg/broker"
)

// checkDurability says, or refuses, when an accepted message could be lost. NATS tells an ordinary client nothing of
// its sync setting, so that takes the servers' monitors.
func (c *serveCmd) checkDurability(ctx context.Context, conn *broker.Conn, embedded bool, metrics prometheus.Registerer, log *slog.Logger) error {
	verified := promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "farhub_store_sync_verified", Help: "1 if this hub has seen that NATS syncs every write to disk.",
	})
	if embedded {
		verified.Set(1)
		return nil
	}
	if conn.Install.Replicas < 3 {
		log.Warn("the store has fewer than three copies, so losing one disk can lose accepted messages", "copies", conn.Install.Replicas)
	}
	checked := 0
	for _, monitor := range c.NATSMonitor {
		// One server may be down while the others carry on.
		if syncs, err := syncsAlways(ctx, monitor); err != nil {
			log.Warn("could not ask a NATS server whether it syncs", "monitor", broker.Redact(monitor), "error", err)
		} else if checked++; !syncs {
			return fmt.Errorf("NATS at %s does not sync every write, so a power cut would lose accepted messages; set `jetstream { sync_interval: always }`", broker.Redact(monitor))
		}
	}
	if checked == 0 {
		log.Warn("accepted messages survive a power cut only if every NATS server has `jetstream { sync_interval: always }`; give --nats-monitor to have that checked")
		return nil
	}
	verified.Set(1)
	return nil
}

func syncsAlways(ctx context.Context, monitor string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(monitor, "/")+"/jsz", nil)
	if err != nil {
		return false, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false, err
	}
	defer func() { _ = response.Body.Close() }()
	var jsz struct {
		Config struct {
			SyncAlways bool `json:"sync_always"`
		} `json:"config"`
	}
	err = json.NewDecoder(response.Body).Decode(&jsz)
	return jsz.Config.SyncAlways, err
}
