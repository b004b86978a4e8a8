// Package faults runs pkg/check against real hubs, dispatchers and a three-server NATS cluster while it breaks them.
// docs/testing.md lists the faults and the flags.
package faults
