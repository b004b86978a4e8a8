package wire

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxNodeName is the longest node name, as in Kubernetes.
const MaxNodeName = 253

// CheckNode reports whether name can be a node's: letters, digits, '-', '_' and '.', starting with a letter or digit.
func CheckNode(name string) error {
	if name == "" || len(name) > MaxNodeName {
		return fmt.Errorf("%w node name: it must have 1 to %d characters", ErrInvalid, MaxNodeName)
	}
	for i, c := range name {
		alnum := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		if !alnum && (i == 0 || c != '-' && c != '_' && c != '.') {
			return fmt.Errorf("%w node name %q: use letters and digits, and after the first also '-', '_' and '.'", ErrInvalid, name)
		}
	}
	return nil
}

// Address finds the node in a cloud-side resource, node/<node>/..., and returns the resource as the edge sees it.
// As in KubeEdge, only a leading node/<node>/ is trimmed.
func Address(resource string) (node, trimmed string, err error) {
	parts := strings.Split(resource, "/")
	i := slices.Index(parts, "node")
	if i < 0 || i+1 == len(parts) {
		return "", "", fmt.Errorf("%w resource %q: it names no node; start it with node/<node>/", ErrInvalid, resource)
	}
	if i == 0 && len(parts) > 2 {
		resource = strings.Join(parts[2:], "/")
	}
	return parts[i+1], resource, CheckNode(parts[i+1])
}

// Downward classifies an envelope from the cloud. The first match wins.
func (e *Envelope) Downward() Kind {
	switch {
	case e.Header.ParentID != "":
		return KindReply
	case e.Header.Sync:
		return KindCall
	case e.Header.ResourceVersion != "" || e.Route.Operation == OpDelete:
		return KindState
	default:
		return KindMessage
	}
}

// Upward classifies an envelope from an edge.
func (e *Envelope) Upward() Kind {
	switch {
	case e.Route.Operation == OpKeepalive:
		return KindKeepalive
	case e.Header.ParentID != "", e.Route.Operation == OpResponse, e.Route.Operation == OpError:
		return KindReply
	case e.Meta.Kind != "":
		return e.Meta.Kind
	case e.Route.Operation == OpUpload && e.Route.Group == GroupUser:
		return KindEvent
	default:
		return KindRequest
	}
}

// Version parses the resource version. It is 0 where there is none.
func (e *Envelope) Version() (uint64, error) {
	if e.Header.ResourceVersion == "" {
		return 0, nil
	}
	v, err := strconv.ParseUint(e.Header.ResourceVersion, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w version %q: it must be a whole number, so that versions can be ordered", ErrInvalid, e.Header.ResourceVersion)
	}
	return v, nil
}

// resourceType is the middle of <namespace>/<type>/<name>.
func (r Route) resourceType() string {
	_, rest, _ := strings.Cut(r.Resource, "/")
	kind, _, _ := strings.Cut(rest, "/")
	return kind
}

// DeletesNode reports whether a trimmed route is the deletion of node itself, which ends its connection and its queue.
func (r Route) DeletesNode(node string) bool {
	return r.Operation == OpDelete &&
		(r.Resource == "node/"+node || r.resourceType() == "node" && strings.HasSuffix(r.Resource, "/node/"+node))
}

// CloudOnly reports whether the route is one of KubeEdge's notices between cloud modules, which no edge is sent.
func (r Route) CloudOnly() bool {
	if r.Source != "edgemgr" {
		return false
	}
	about := func(what string) bool { return strings.Contains(r.Resource, what) }
	switch r.Operation {
	case "get":
		return about("membership") || about("twin") || about("auth_info")
	case "delta", "document":
		return about("twin")
	case "deleted":
		return about("node")
	}
	return false
}

// StockAcks reports whether a stock edge acks a push on this route.
func (r Route) StockAcks() bool {
	if r.Group != GroupResource && r.Group != "func" || r.resourceType() == "event" {
		return false
	}
	switch r.Operation {
	case OpInsert, OpDelete:
		return true
	case OpUpdate:
		return slices.Contains([]string{SourceController, "dynamiccontroller", "devicecontroller", "policycontroller"}, r.Source)
	}
	return false
}
