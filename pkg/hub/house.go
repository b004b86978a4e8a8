package hub

import (
	"context"
	"errors"
	"time"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/events"
	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
)

// deepCleanPeriod spaces the jobs that list the whole store. They find only what crashes leave behind.
const deepCleanPeriod = 10 * time.Minute

// housekeeper does the jobs that belong to no connection. The oldest live hub runs one; if two do for a while, nothing
// goes wrong.
type housekeeper struct {
	*Hub
	census  *mailbox.Census
	listing bodies.Listing
	listed  time.Time
	cleaned time.Time
}

func (h *Hub) keepHouse() {
	var k *housekeeper
	for rest := time.Duration(0); broker.Sleep(h.ctx, rest); {
		start := time.Now()
		hubs, err := presence.LiveHubs(h.ctx, h.conn)
		if err != nil || !h.oldest(hubs) {
			k = nil
			h.metrics.fleet.current.Store(nil)
		} else {
			if k == nil {
				k = &housekeeper{Hub: h, census: h.store.Census(), cleaned: start}
			}
			ctx, cancel := context.WithTimeout(h.ctx, deepCleanPeriod)
			err = errors.Join(k.trimEvents(ctx), k.takeCensus(ctx), k.collectBodies(ctx), k.deepClean(ctx))
			cancel()
		}
		if rest = broker.Pace(time.Since(start)); err != nil && h.ctx.Err() == nil {
			h.log.Warn("housekeeping failed, and will be tried again", "error", err)
			rest = time.Second
		}
	}
}

func (h *Hub) oldest(hubs presence.Hubs) bool {
	self, alive := hubs[h.ID]
	for _, other := range hubs {
		if other.Started.Before(self.Started) || other.Started.Equal(self.Started) && other.ID < self.ID {
			return false
		}
	}
	return alive
}

func (k *housekeeper) trimEvents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	expired, err := events.Trim(ctx, k.conn, events.Retention)
	k.metrics.eventsExpired.Add(float64(expired))
	return err
}

func (k *housekeeper) takeCensus(ctx context.Context) error {
	if _, err := k.census.Refresh(ctx); err != nil {
		return err
	}
	hubs, err := presence.LiveHubs(ctx, k.conn)
	if err != nil {
		return err
	}
	return errors.Join(k.metrics.fleet.update(ctx, k.conn, k.census, hubs), k.census.Expire(ctx, time.Now()))
}

// collectBodies removes what was listed a grace period ago and is not referred to, and lists again.
func (k *housekeeper) collectBodies(ctx context.Context) (err error) {
	if time.Since(k.listed) < bodies.Grace {
		return nil
	}
	if unused := k.listing; len(unused.IDs) > 0 {
		if err = errors.Join(k.census.Spare(ctx, unused.IDs), events.Spare(ctx, k.conn, unused.IDs)); err == nil {
			err = unused.Remove(ctx, k.conn)
		}
	}
	listing, listErr := bodies.List(ctx, k.conn)
	k.listing, k.listed = listing, time.Now()
	return errors.Join(err, listErr)
}

func (k *housekeeper) deepClean(ctx context.Context) error {
	if time.Since(k.cleaned) < deepCleanPeriod {
		return nil
	}
	k.cleaned = time.Now()
	_, err := k.store.CollectPages(ctx)
	return errors.Join(err, identity.CollectTokens(ctx, k.conn))
}
