package dispatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/farhub-io/farhub/pkg/broker"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/wire"
)

// ErrNotFound means that there is no such node, hub or entry.
var ErrNotFound = errors.New("not found")

// Node is a node's status.
type Node = presence.Node

// Nodes lists, by name, every node that has connected or been sent something.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	census := c.store.Census()
	all, err := census.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	hubs, err := presence.LiveHubs(ctx, c.conn)
	nodes := make([]Node, 0, len(all))
	for _, s := range all {
		if s.Exists() && census.Nodes[s.Name] == s {
			nodes = append(nodes, hubs.Judge(s))
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, err
}

// Node returns one node's status. For a name that nothing is known of, its Exists is false.
func (c *Client) Node(ctx context.Context, name string) (Node, error) {
	root, err := c.store.Root(ctx, name)
	if err != nil {
		return Node{}, err
	}
	hubs, err := presence.LiveHubs(ctx, c.conn)
	return hubs.Judge(new(root.Summary())), err
}

// Track keeps every node's status in memory, and reports connects, disconnects and other changes. Close the result.
func (c *Client) Track(ctx context.Context) (*presence.Tracker, error) {
	return presence.Track(ctx, c.store)
}

// Resync declares that a node has lost what it held. Its sources then send everything again.
func (c *Client) Resync(ctx context.Context, node string) error {
	return c.update(ctx, node, func(tx *mailbox.Tx) error { tx.Refill(); return nil })
}

// Revoke closes a node's connection and retires its certificates. Its queue is kept for when it is enrolled again.
func (c *Client) Revoke(ctx context.Context, node string) error {
	_, err := c.store.Update(ctx, node, func(tx *mailbox.Tx) error { tx.Revoke(); return nil })
	return err
}

// DeleteNode closes a node's connection, retires its certificates, drops its queue and ledger, and frees its name.
func (c *Client) DeleteNode(ctx context.Context, node string) error {
	_, err := c.store.Update(ctx, node, (*mailbox.Tx).Delete)
	return err
}

// update changes a node that exists.
func (c *Client) update(ctx context.Context, node string, change func(*mailbox.Tx) error) error {
	_, err := c.store.Update(ctx, node, func(tx *mailbox.Tx) error {
		if s := tx.Summary(); !s.Exists() {
			return fmt.Errorf("node %s: %w", node, ErrNotFound)
		}
		return change(tx)
	})
	return err
}

// Hubs lists the live hubs, by ID.
func (c *Client) Hubs(ctx context.Context) ([]presence.Hub, error) {
	hubs, err := presence.LiveHubs(ctx, c.conn)
	return slices.SortedFunc(maps.Values(hubs), func(a, b presence.Hub) int { return strings.Compare(a.ID, b.ID) }), err
}

// Drain has a hub stop being ready and hand its nodes over to the others. The process stays up.
func (c *Client) Drain(ctx context.Context, hub string) error {
	_, err := c.askHub(ctx, hub, presence.Request{Ask: presence.AskDrain})
	return err
}

// Heartbeats asks the hubs when they last heard from nodes. That is never stored. Nodes that are offline, or whose
// hub does not answer, are left out.
func (c *Client) Heartbeats(ctx context.Context, nodes ...*Node) map[string]time.Time {
	byHub := map[string][]string{}
	for _, n := range nodes {
		if n.Online {
			byHub[n.Session.Hub] = append(byHub[n.Session.Hub], n.Name)
		}
	}
	heard := make(map[string]time.Time, len(nodes))
	for hub, all := range byHub {
		for names := range slices.Chunk(all, 2000) {
			var times []int64
			data, err := c.askHub(ctx, hub, presence.Request{Ask: presence.AskHeartbeats, Nodes: names})
			if err != nil || json.Unmarshal(data, &times) != nil || len(times) != len(names) {
				break
			}
			for i, ms := range times {
				if ms != 0 {
					heard[names[i]] = time.UnixMilli(ms)
				}
			}
		}
	}
	return heard
}

func (c *Client) askHub(ctx context.Context, hub string, req presence.Request) ([]byte, error) {
	data, err := json.Marshal(req)
	if err != nil || wire.CheckNode(hub) != nil {
		return nil, fmt.Errorf("hub %q: %w", hub, ErrNotFound)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	answer, err := c.conn.NC.RequestWithContext(ctx, broker.HubSubject(hub), data)
	if err != nil {
		return nil, fmt.Errorf("hub %s: %w: %w", hub, ErrNotFound, err)
	}
	return answer.Data, nil
}
