package kube

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// A graph is this replica's picture of the cluster: objects, the nodes that
// they are bound to, and what they use. A node gets, and may read, exactly what
// can be reached from the objects bound to it.
//
// An informer's store would not do. A delete needs the fact that an object is
// absent together with the version at which that was so, read in one step.
type graph struct {
	// changed hears of each node whose share may have changed, outside the lock.
	changed func(node string, by kind)

	mu      sync.RWMutex
	objects map[key]*object
	bound   relation[string] // by node
	users   relation[key]    // by the key used, whether or not it exists
	version map[kind]uint64  // up to which each kind is complete
}

type relation[K comparable] map[K]sets.Set[key]

func (r relation[K]) add(k K, member key) {
	if r[k] == nil {
		r[k] = sets.Set[key]{}
	}
	r[k].Insert(member)
}

func (r relation[K]) remove(k K, member key) {
	if r[k].Delete(member).Len() == 0 {
		delete(r, k)
	}
}

func newGraph(changed func(node string, by kind)) *graph {
	return &graph{
		changed: changed, objects: map[key]*object{},
		bound: relation[string]{}, users: relation[key]{}, version: map[kind]uint64{},
	}
}

// apply brings one kind up to a version. A nil object is a deletion. With
// whole set, so is every key of that kind that changes does not mention.
func (g *graph) apply(k kind, version uint64, changes map[key]*object, whole bool) {
	nodes := sets.Set[string]{}
	g.mu.Lock()
	if whole {
		for old := range g.objects {
			if old.kind == k && changes[old] == nil {
				changes[old] = nil
			}
		}
	}
	for at, o := range changes {
		if old := g.objects[at]; old != nil && o != nil && old.version == o.version {
			continue
		}
		g.collectNodes(at, nodes)
		g.set(at, o)
		if o != nil && o.node != "" {
			nodes.Insert(o.node)
		}
	}
	g.version[k] = version
	g.mu.Unlock()
	for node := range nodes {
		g.changed(node, k)
	}
}

func (g *graph) set(k key, o *object) {
	if old := g.objects[k]; old != nil {
		g.bound.remove(old.node, k)
		for _, u := range old.uses {
			g.users.remove(u.key, k)
		}
		delete(g.objects, k)
	}
	if o == nil {
		return
	}
	g.objects[k] = o
	if o.node != "" {
		g.bound.add(o.node, k)
	}
	for _, u := range o.uses {
		g.users.add(u.key, k)
	}
}

// collectNodes follows uses backwards. They run from pod to claim to volume to
// Secret and never back, so this ends.
func (g *graph) collectNodes(k key, nodes sets.Set[string]) {
	if o := g.objects[k]; o != nil && o.node != "" {
		nodes.Insert(o.node)
	}
	for user := range g.users[k] {
		g.collectNodes(user, nodes)
	}
}

// get returns the object at k, or nil, and the version at which that holds.
func (g *graph) get(k key) (*object, uint64) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.objects[k], g.version[k.kind]
}

// usedAtEdge reports whether k is in the share of any edge node.
func (g *graph) usedAtEdge(k key) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	nodes := sets.Set[string]{}
	g.collectNodes(k, nodes)
	for node := range nodes {
		if g.objects[kindNode.key("", node)].isEdge() {
			return true
		}
	}
	return false
}

func (g *graph) binds(node string) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return len(g.bound[node]) > 0
}

// nodes lists every node that has something bound to it.
func (g *graph) nodes() []string {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Keys(g.bound))
}

// A share is one node's part of the graph at one moment.
type share struct {
	// objects exist and belong on the node, each after those that it uses.
	objects []*object
	// needs has every key that the node may read, existing or not. It is true
	// where something cannot run without it.
	needs   map[key]bool
	version map[kind]uint64
}

// reaches reports whether the node may have o, which may be newer than the share. While a
// volume is unknown any claim can name it, so that it is needed does not settle this.
func (s share) reaches(o *object) bool {
	_, needed := s.needs[o.key]
	_, claimed := s.needs[o.claim]
	return needed && (o.key.kind != kindVolume || claimed)
}

func (g *graph) shareOf(node string) share {
	g.mu.RLock()
	defer g.mu.RUnlock()
	roots := make([]*object, 0, len(g.bound[node]))
	for k := range g.bound[node] {
		roots = append(roots, g.objects[k])
	}
	slices.SortFunc(roots, func(a, b *object) int { return cmp.Compare(a.version, b.version) })
	return g.walk(roots)
}

// shareFrom is shareOf for bound objects that did not come from the graph.
func (g *graph) shareFrom(roots []*object) share {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.walk(roots)
}

func (g *graph) walk(roots []*object) share {
	s := share{needs: make(map[key]bool, len(roots)), version: maps.Clone(g.version)}
	var visit func(*object)
	visit = func(user *object) {
		finished := user.key.kind == kindPod && isFinished(user.pod())
		for _, u := range user.uses {
			o := g.objects[u.key]
			if u.key.kind == kindVolume && o != nil && o.claim != user.key {
				continue
			}
			required, seen := s.needs[u.key]
			s.needs[u.key] = required || !u.optional && !finished
			if o != nil && !seen {
				visit(o)
			}
		}
		s.objects = append(s.objects, user)
	}
	for _, root := range roots {
		s.needs[root.key] = true
		visit(root)
	}
	return s
}
