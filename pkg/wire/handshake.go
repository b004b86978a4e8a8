package wire

// Protocol is the version of Farhub's own protocol that this build speaks.
const Protocol = 1

// Windows: how many stored messages may be unacked at once.
const (
	// StockWindow is well under the 100 at which a stock edge's buffer starts to drop.
	StockWindow = 16
	MaxWindow   = 1024
)

// Hello is what an edge declares as it connects. A stock edge declares only its name.
type Hello struct {
	Node     string `json:"node"`
	Protocol int    `json:"protocol"`
	Window   int    `json:"window"`
	// Instance differs between runs of an edge program, which tells a reconnect from a second edge with the same name.
	Instance string `json:"instance"`
}

// Welcome is the hub's answer to a Hello.
type Welcome struct {
	// Generation changes when the store is restored or started afresh. Positions from another generation mean nothing.
	Generation string `json:"generation"`
	// KeepaliveMS is how long either side waits for a sign of life.
	KeepaliveMS int64 `json:"keepalive_ms"`
}

// Reason says why a connection was refused or closed. The set is fixed, so it is safe as a metric label.
type Reason string

// The reasons. Each is described in docs/protocol.md.
const (
	ReasonClosed       Reason = "closed_by_edge"
	ReasonLinkLost     Reason = "link_lost"
	ReasonKeepalive    Reason = "keepalive_timeout"
	ReasonWriteTimeout Reason = "write_timeout"
	ReasonBadFrame     Reason = "bad_frame"
	ReasonReplaced     Reason = "replaced"
	ReasonConflict     Reason = "name_conflict"
	ReasonDrain        Reason = "hub_draining"
	ReasonHubLost      Reason = "hub_lost"
	ReasonStore        Reason = "store_unavailable"
	ReasonNodeLimit    Reason = "node_limit"
	ReasonIdentity     Reason = "wrong_identity"
	ReasonProtocol     Reason = "unsupported_protocol"
	ReasonRetired      Reason = "certificate_retired"
	ReasonRevoked      Reason = "revoked"
	ReasonDeleted      Reason = "node_deleted"
)

// Final reports whether trying again with the same certificate cannot help.
func (r Reason) Final() bool {
	return r == ReasonIdentity || r == ReasonRetired || r == ReasonRevoked || r == ReasonDeleted
}

// CloseError is a refusal or a close, with its reason.
type CloseError struct {
	Reason Reason
	Detail string
}

func (e *CloseError) Error() string {
	if e.Detail == "" {
		return string(e.Reason)
	}
	return string(e.Reason) + ": " + e.Detail
}
