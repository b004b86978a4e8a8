package reconcile

import (
	"context"

	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/wire"
)

// A Source knows what nodes should hold. Its methods are called concurrently, and must answer from memory.
type Source interface {
	// Nodes lists the nodes that should hold something, if the store may not know of them yet.
	Nodes() []string
	// Desired returns what a node should hold now. held is its whole ledger, other owners' records included. The call
	// may be inside a store transaction, and may be repeated.
	Desired(node string, held map[string]ledger.Record) State
}

// State is one node's part of a source, at one moment.
type State struct {
	// Items are sent in this order.
	Items []Item
	// Delete returns the delete for a record of ours that is not among Items, or whose Tag has been replaced. Its
	// Version is that up to which the source knows the key to be unwanted. If that is below the record's, this replica
	// is behind another, and nothing is sent yet. Only Version, Derived, Route and Body are read.
	Delete func(ledger.Record) Item
}

// Item is one key's desired value.
type Item struct {
	Key string
	// Version must rise with each change, across all replicas, and be above that of any earlier delete of the key.
	Version uint64
	// Tag names the incarnation. When it changes, the old one's delete is acked before the new one is sent.
	Tag string
	// InPlace leaves out that delete.
	InPlace bool
	// Hold leaves the key as it is, sent or not. No other field is needed with it.
	Hold bool
	// Derived marks an item that is wanted only for the sake of others, and so can go and come back at one Version.
	// Versions cannot then tell which replica is right, so one that is behind on any other item leaves it alone.
	Derived bool
	// After names a key that the node must have acked first.
	After string

	// Route's Resource is Key if empty. Its Operation, if empty, is insert until one is acked, and then update.
	Route wire.Route
	// Body is called only if the item is to be sent. Return one value for all nodes to have it stored once.
	Body func() (*bodies.Body, error)
	// Load is set in place of Body when getting that would block. If the item is to be sent, Load is called outside
	// the transaction, and then Desired again.
	Load func(context.Context) error
}
