// Package rollout carries out Rollouts.
//
// Every replica turns the same revision of the API store into the same plan of
// which node should hold what, and gives it to the reconciler (Source). One
// replica counts the outcomes, and releases waves and pauses by writing to the
// Rollout (Tracker). A replica therefore knows nothing that the store does not.
package rollout

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/bodies"
	"github.com/farhub-io/farhub/pkg/wire"
)

// owner marks the keys of Rollouts in the ledger.
const owner = "rollout"

// content is one version of a Rollout's state.
type content struct {
	digest string
	// tag goes in the ledger. It has the route too, for a delete that is sent
	// when the Rollout is gone.
	tag  string
	body *bodies.Body
}

func contentOf(p v1.Payload) *content {
	route := cmp.Or(p.Source, wire.SourceController) + "\n" + cmp.Or(p.Group, wire.GroupResource)
	h := sha256.New()
	h.Write([]byte(route + "\n"))
	h.Write(p.Body.Canonical())
	digest := hex.EncodeToString(h.Sum(nil)[:12])
	return &content{digest: digest, tag: digest + "\n" + route, body: bodies.New(p.Body.Bytes())}
}

func routeOf(tag string) wire.Route {
	_, route, _ := strings.Cut(tag, "\n")
	source, group, _ := strings.Cut(route, "\n")
	return wire.Route{Source: source, Group: group}
}

// target is a Rollout and the nodes that it matches, in order of name.
type target struct {
	*v1.Rollout
	*content
	nodes []string
	// beaten names the older Rollout that has the key, for each node where one has.
	beaten map[string]string
}

// released reports whether a matching node may be sent the current version.
func (t *target) released(node string) bool {
	wave := t.Status.Wave
	return !t.Spec.Paused && (t.Spec.WaveSize == nil || wave.Digest == t.digest && node <= wave.LastNode)
}

// plan is what the nodes should hold, as of one revision. It never changes.
type plan struct {
	rev     uint64
	targets []*target
	byNode  map[string][]*target // only those that won their key
}

// newPlan takes nodes in order of name. It reuses the contents of last, so that
// a body is hashed and stored once for each change of a spec.
func newPlan(rev uint64, rollouts []*v1.Rollout, nodes []*v1.EdgeNode, last *plan) *plan {
	p := &plan{rev: rev, byNode: map[string][]*target{}}
	slices.SortStableFunc(rollouts, func(a, b *v1.Rollout) int {
		return cmp.Compare(a.Status.Precedence, b.Status.Precedence)
	})
	for _, r := range rollouts {
		t := &target{Rollout: r, beaten: map[string]string{}}
		if i := slices.IndexFunc(last.targets, func(o *target) bool { return o.UID == r.UID && o.Generation == r.Generation }); i >= 0 {
			t.content = last.targets[i].content
		} else {
			t.content = contentOf(r.Spec.Payload)
		}
		p.targets = append(p.targets, t)
		selector, err := metav1.LabelSelectorAsSelector(r.Spec.Selector)
		if err != nil {
			continue // validation refuses such a selector
		}
		for _, n := range nodes {
			if selector.Matches(labels.Set(n.Labels)) {
				p.claim(t, n.Name)
			}
		}
	}
	return p
}

func (p *plan) claim(t *target, node string) {
	t.nodes = append(t.nodes, node)
	held := p.byNode[node]
	if i := slices.IndexFunc(held, func(o *target) bool { return o.Spec.Resource == t.Spec.Resource }); i >= 0 {
		t.beaten[node] = held[i].Name
	} else {
		p.byNode[node] = append(held, t)
	}
}

// differs calls visit for each node that p and last treat differently.
func (p *plan) differs(last *plan, visit func(node string)) {
	for node, targets := range p.byNode {
		if !slices.EqualFunc(targets, last.byNode[node], func(a, b *target) bool {
			return a.Spec.Resource == b.Spec.Resource && a.tag == b.tag && a.released(node) == b.released(node)
		}) {
			visit(node)
		}
	}
	for node := range last.byNode {
		if p.byNode[node] == nil {
			visit(node)
		}
	}
}
