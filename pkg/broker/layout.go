package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

// Layout is the version of the streams and subjects that this build uses.
const Layout = 1

const (
	// A replicated shard syncs its writes in groups, so more of them cost more until one is too busy for a core.
	replicatedShards = 2
	// With one copy a shard syncs each write in turn, and only shards sync side by side.
	singleCopyShards = 8

	maxShards       = 1024
	defaultMaxBytes = 16 << 30
	// EventQuota is how many small events one node may have stored.
	EventQuota = 10_000
	// InstallSubject holds the Install record.
	InstallSubject = "farhub.meta.install"
)

var (
	// ErrNoStore means that no hub has ever started on this NATS.
	ErrNoStore = errors.New("this NATS holds no Farhub store; start `hub serve` on it first")
	// ErrStoreLost means that the store is not the one that this replica has used before.
	ErrStoreLost = errors.New("the store was lost or replaced")
)

// Install describes one Farhub installation. It is written once the streams exist.
type Install struct {
	Layout int    `json:"layout"`
	ID     string `json:"id"`
	// Generation changes when a backup is restored.
	Generation string `json:"generation"`
	Shards     int    `json:"shards"`
	Replicas   int    `json:"replicas"`
	MaxBytes   int64  `json:"maxBytes"`
}

func (c *Conn) openLayout(ctx context.Context, cfg Config) error {
	if cfg.Shards < 0 || cfg.Shards > maxShards || cfg.MaxBytes < 0 {
		return fmt.Errorf("a store has 1 to %d shards, and a size above zero", maxShards)
	}
	found, err := c.readInstall(ctx)
	switch {
	case errors.Is(err, ErrNoStore) && cfg.InstallID != "":
		return fmt.Errorf("%w: NATS is empty, and this replica belongs to install %s", ErrStoreLost, cfg.InstallID)
	case errors.Is(err, ErrNoStore) && cfg.Create:
		fresh := Install{ID: rand.Text(), Shards: cfg.Shards, MaxBytes: cmp.Or(cfg.MaxBytes, defaultMaxBytes)}
		if err := c.CreateStreams(ctx, fresh, cfg.Replicas); err != nil {
			return err
		}
		// Of the replicas that start at once, the first to get here names the install.
		if err := c.CommitInstall(ctx); err != nil && !errors.Is(err, ErrConflict) {
			return err
		}
		if found, err = c.readInstall(ctx); err != nil {
			return err
		}
	case err != nil:
		return err
	}
	if found.Layout != Layout {
		return fmt.Errorf("the store has layout %d, and this build knows only layout %d: run a newer Farhub", found.Layout, Layout)
	}
	if cfg.InstallID != "" && found.ID != cfg.InstallID {
		return fmt.Errorf("%w: NATS holds install %s, and this replica belongs to %s", ErrStoreLost, found.ID, cfg.InstallID)
	}
	c.bind(found)
	return nil
}

func (c *Conn) readInstall(ctx context.Context) (in Install, err error) {
	rec, err := c.Meta.Latest(ctx, InstallSubject)
	if errors.Is(err, ErrNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return in, ErrNoStore
	} else if err != nil {
		return in, err
	}
	if err := json.Unmarshal(rec.Data, &in); err != nil || in.Shards < 1 || in.Shards > maxShards {
		return in, fmt.Errorf("the install record at %s is corrupt", InstallSubject)
	}
	return in, nil
}

func (c *Conn) bind(in Install) {
	c.Install = in
	c.Bodies, c.Events, c.leases = c.stream("BODIES", "body"), c.stream("EVENTS", "event"), c.stream("LEASES", "lease")
	c.Shards = make([]*Stream, in.Shards)
	for i := range c.Shards {
		c.Shards[i] = c.stream("SHARD_"+strconv.Itoa(i), "shard."+strconv.Itoa(i))
	}
}

// CreateStreams makes the layout for an install, under a new generation. Any number of replicas may do so at once.
// Nobody opens the store until CommitInstall.
func (c *Conn) CreateStreams(ctx context.Context, in Install, replicas int) error {
	in.Layout, in.Generation, in.Replicas = Layout, rand.Text(), cmp.Or(replicas, 1)
	if replicas == 0 && c.NC.ConnectedClusterName() != "" {
		in.Replicas = 3
	}
	if in.Shards == 0 {
		if in.Shards = replicatedShards; in.Replicas == 1 {
			in.Shards = singleCopyShards
		}
	}
	c.bind(in)

	events, leases := c.Events.config(), c.leases.config()
	events.MaxMsgsPerSubject, events.DiscardNewPerSubject, events.Discard = EventQuota, true, jetstream.DiscardNew
	leases.AllowMsgTTL = true

	g, ctx := errgroup.WithContext(ctx)
	for _, cfg := range []jetstream.StreamConfig{c.Meta.config(), c.Bodies.config(), events, leases} {
		g.Go(func() error { return c.EnsureStream(ctx, cfg) })
	}
	for _, shard := range c.Shards {
		cfg := shard.config()
		cfg.RePublish = &jetstream.RePublish{Source: shard.Prefix + "q.*.*.*.>", Destination: livePrefix + "{{wildcard(3)}}.>"}
		g.Go(func() error {
			if err := c.EnsureStream(ctx, cfg); err != nil {
				return err
			}
			_, err := shard.Put(ctx, shard.Anchor(), nil)
			return err
		})
	}
	return g.Wait()
}

// CommitInstall opens the store to others. It returns ErrConflict if the store has an install already.
func (c *Conn) CommitInstall(ctx context.Context) error {
	data, err := json.Marshal(c.Install)
	if err != nil {
		return err
	}
	_, err = c.Meta.Swap(ctx, InstallSubject, data, 0)
	return err
}

// config sets no MaxBytes: a stream at that limit would also refuse the writes that record acks, and never drain.
// Senders keep to Install.MaxBytes instead.
func (s *Stream) config() jetstream.StreamConfig {
	return jetstream.StreamConfig{Name: s.Name, Subjects: []string{s.Prefix + ">"}, MaxMsgsPerSubject: 1, AllowDirect: true}
}

// EnsureStream creates a file stream with the install's number of copies, unless it exists.
func (c *Conn) EnsureStream(ctx context.Context, cfg jetstream.StreamConfig) error {
	cfg.Replicas, cfg.Storage = c.Install.Replicas, jetstream.FileStorage
	cfg.Metadata = map[string]string{"farhub.layout": strconv.Itoa(Layout)}
	err := c.retry(ctx, 10*time.Second, func(ctx context.Context) error {
		_, err := c.JS.CreateStream(ctx, cfg)
		if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("create stream %s with %d copies: %w", cfg.Name, cfg.Replicas, err)
	}
	return nil
}
