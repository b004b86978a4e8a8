package broker

import (
	"hash/crc32"
	"strconv"
	"strings"
)

// Subjects that are not stored.
const (
	// RequestSubject carries edges' requests to one dispatcher.
	RequestSubject = "farhub.request"
	// StockRequestSubject is tried first for a stock edge's requests.
	StockRequestSubject = "farhub.request.stock"
	// GateSubject asks one dispatcher whether a name may enrol.
	GateSubject = "farhub.gate"
	// NoticeSubject carries connects, disconnects and resyncs to every watcher.
	NoticeSubject = "farhub.notice"
	// YieldSubject asks other writers to leave a node's root alone for a moment.
	YieldSubject = "farhub.yield"
)

// Headers of calls and requests as they cross NATS.
const (
	// HeaderNode is the sender of a request, from its certificate.
	HeaderNode = "Farhub-Node"
	// HeaderCall is the ID of a call.
	HeaderCall = "Farhub-Call"
	// HeaderFailure replaces the reply to a call that the hub could not make, with one of the Failure values.
	HeaderFailure = "Farhub-Failure"
)

// Values of HeaderFailure.
const (
	FailureOffline = "offline"
	FailureLost    = "lost"
	FailureBusy    = "busy"
	FailureInvalid = "invalid"
)

// The last tokens of a node's live subjects.
const (
	LiveRoot  = "root"
	LivePage  = "page"
	LiveCall  = "call"
	LiveProbe = "probe"
)

const (
	livePrefix = "farhub.node."
	// Fanout is the number of values of each of the two tokens that split a shard's nodes into groups.
	Fanout = 16
)

// Token makes a checked node name one subject token.
func Token(node string) string { return strings.ReplaceAll(node, ".", "~") }

// FromToken undoes Token.
func FromToken(token string) string { return strings.ReplaceAll(token, "~", ".") }

// LiveSubject is where a node's hub hears of it: what is stored for the node is repeated there, and calls go there.
func LiveSubject(node, what string) string { return livePrefix + Token(node) + "." + what }

// ParseLive splits a live subject into the node and what follows it.
func ParseLive(subject string) (node, what string) {
	token, what, _ := strings.Cut(strings.TrimPrefix(subject, livePrefix), ".")
	return FromToken(token), what
}

// HubSubject reaches one hub replica.
func HubSubject(id string) string { return "farhub.hub." + id }

// TransitSubject reaches the process that is offering the large body of a call, a request or a reply.
func TransitSubject(id string) string { return "farhub.transit." + id }

// Place is where a node's records are.
type Place struct {
	Shard int
	// Queue is the prefix of the root and the queue's pages, which are repeated on the live subjects.
	Queue string
	// Ledger is the prefix of the ledger's pages, which are not.
	Ledger string
}

// Place finds a node's shard and subjects. The two tokens before the name let a listing be split until each part
// fits in one read.
func (c *Conn) Place(node string) Place {
	h := int(crc32.ChecksumIEEE([]byte(node)) >> 1)
	shard, token := h/(Fanout*Fanout)%len(c.Shards), Token(node)
	prefix := c.Shards[shard].Prefix
	return Place{
		Shard:  shard,
		Queue:  prefix + "q." + strconv.Itoa(h%Fanout) + "." + strconv.Itoa(h/Fanout%Fanout) + "." + token + ".",
		Ledger: prefix + "l." + token + ".",
	}
}

// NodeOf returns the node that a subject in a shard belongs to.
func NodeOf(subject string) string {
	parts := strings.Split(subject, ".") // farhub.shard.<n>.q.<a>.<b>.<node>... or farhub.shard.<n>.l.<node>...
	switch {
	case len(parts) > 6 && parts[3] == "q":
		return FromToken(parts[6])
	case len(parts) > 4:
		return FromToken(parts[4])
	}
	return ""
}
