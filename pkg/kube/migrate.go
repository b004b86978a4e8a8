package kube

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/farhub-io/farhub/pkg/identity"
	"github.com/farhub-io/farhub/pkg/ledger"
	"github.com/farhub-io/farhub/pkg/mailbox"
)

// Migration takes over from cloudcore, which may be running. It writes nothing to Kubernetes, and can be repeated.
type Migration struct {
	// Namespace is cloudcore's.
	Namespace string
	// DryRun changes nothing.
	DryRun bool
	// ReplaceCA goes ahead although nodes have enrolled under another CA, which shuts them out.
	ReplaceCA bool
}

// Migrated is what a Migration did, or would do.
type Migrated struct {
	// CA is the SHA-256 of cloudcore's CA, as in a join token.
	CA string `json:"ca"`
	// CAChanged is false if the store had it already.
	CAChanged bool `json:"caChanged"`
	// Addresses are those in cloudcore's server certificate. Hubs must advertise the ones that edges dial.
	Addresses []string `json:"addresses"`
	Nodes     int      `json:"nodes"`
	Records   int      `json:"records"`
	// Skipped counts, by kind, the records of objects that only MetaServer or the policy controller would keep current.
	Skipped map[string]int `json:"skipped"`
}

// Run imports cloudcore's CA, marks the names of edge Nodes as taken, and enters what they hold in their ledgers.
func (m Migration) Run(ctx context.Context, store *mailbox.Store, config *rest.Config) (*Migrated, error) {
	c, err := newCluster(config, store.Conn().Log)
	if err != nil {
		return nil, err
	}
	ca, err := m.readCA(ctx, c)
	if err != nil {
		return nil, err
	}
	report := &Migrated{CA: ca.Hash(), Skipped: map[string]int{}}
	if report.CAChanged, err = m.checkCA(ctx, store, ca); err != nil {
		return nil, err
	}
	if report.Addresses, err = m.readAddresses(ctx, c); err != nil {
		return nil, err
	}
	held, err := readHoldings(ctx, c, report.Skipped)
	if err != nil {
		return nil, err
	}

	var records atomic.Int64
	g, importing := errgroup.WithContext(ctx)
	g.SetLimit(64)
	for node, holds := range held {
		g.Go(func() error {
			n, err := m.importNode(importing, store, node, holds)
			records.Add(int64(n))
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	report.Nodes, report.Records = len(held), int(records.Load())
	if report.CAChanged && !m.DryRun { // Last, so that no edge gets in before its ledger is there.
		err = ca.Replace(ctx, store.Conn())
	}
	return report, err
}

func (m Migration) readCA(ctx context.Context, c *cluster) (*identity.CA, error) {
	secret, err := c.CoreV1().Secrets(m.Namespace).Get(ctx, "casecret", metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read cloudcore's CA in namespace %q: %w", m.Namespace, err)
	}
	ca, err := identity.ParseCA(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secret.Data["cadata"]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret.Data["cakeydata"]}))
	if err != nil {
		return nil, fmt.Errorf("cadata and cakeydata of Secret %s/casecret: %w", m.Namespace, err)
	}
	return ca, nil
}

// checkCA reports whether the store's CA must be replaced, and refuses if that would shut nodes out.
func (m Migration) checkCA(ctx context.Context, store *mailbox.Store, ca *identity.CA) (bool, error) {
	current, err := identity.LoadCA(ctx, store.Conn())
	if errors.Is(err, identity.ErrNoCA) {
		return true, nil
	} else if err != nil || current.Cert.Equal(ca.Cert) {
		return false, err
	}
	nodes, err := store.Census().Refresh(ctx)
	nodes = slices.DeleteFunc(nodes, func(n *mailbox.Summary) bool { return n.Identity.Serial == "" })
	if err == nil && len(nodes) > 0 && !m.ReplaceCA {
		err = fmt.Errorf("%d nodes, such as %s, have certificates from this install's own CA and would have to enrol again; "+
			"to go ahead, add --replace-ca", len(nodes), nodes[0].Name)
	}
	return true, err
}

func (m Migration) readAddresses(ctx context.Context, c *cluster) ([]string, error) {
	secret, err := c.CoreV1().Secrets(m.Namespace).Get(ctx, "cloudcoresecret", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(secret.Data["cloudcoredata"])
	if err != nil {
		return nil, fmt.Errorf("cloudcoredata of Secret %s/cloudcoresecret: %w", m.Namespace, err)
	}
	addresses := slices.DeleteFunc(cert.DNSNames, func(name string) bool { return name == "" })
	for _, ip := range cert.IPAddresses {
		addresses = append(addresses, ip.String())
	}
	return addresses, nil
}

// holdings is what one node may hold, by key.
type holdings map[string]ledger.Record

// readHoldings has an entry for every edge Node.
func readHoldings(ctx context.Context, c *cluster, skipped map[string]int) (map[string]holdings, error) {
	held := map[string]holdings{}
	nodes, err := c.metadata.Resource(kindNode.resource()).List(ctx, metav1.ListOptions{LabelSelector: edgeRole + "="})
	if err != nil {
		return nil, err
	}
	for _, node := range nodes.Items {
		held[node.Name] = holdings{}
	}
	for _, resource := range []string{"objectsyncs", "clusterobjectsyncs"} {
		syncs := c.custom.Resource(schema.GroupVersionResource{Group: "reliablesyncs.kubeedge.io", Version: "v1alpha1", Resource: resource})
		list := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return syncs.List(ctx, o) })
		err := list.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
			sync := item.(*unstructured.Unstructured) // A dynamic client has no other.
			if node, uid := parseSyncName(sync.GetName()); held[node] != nil {
				return held[node].add(ctx, c, sync, uid, skipped)
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("read cloudcore's %s: %w", resource, err)
		}
	}
	return held, nil
}

// parseSyncName splits <node>.<UID>. A node's name may have dots.
func parseSyncName(name string) (node, uid string) {
	dot := strings.LastIndexByte(name, '.')
	return name[:max(dot, 0)], name[dot+1:]
}

func (h holdings) add(ctx context.Context, c *cluster, sync *unstructured.Unstructured, uid string, skipped map[string]int) error {
	kindName := text(sync, "spec", "objectKind")
	k := kind(strings.ToLower(kindName)).key(sync.GetNamespace(), text(sync, "spec", "objectName"))
	record := ledger.Record{Key: k.String(), Owner: ownerCore, Tag: uid}
	record.Version, _ = parseVersion(text(sync, "status", "objectResourceVersion")) // With none, it is sent again.

	switch info := k.kind.info(); {
	case info.gvk.Empty():
		skipped[kindName]++
		return nil
	case k.kind == kindNode: // It is sent in any case, and never deleted.
		return nil
	case info.gvk.Group == deviceGroup:
		// cloudcore counts as acked some versions that never reached the mapper, so all go again.
		record.Owner, record.Version = ownerDevices, 0
		h[membershipKey] = ledger.Record{Key: membershipKey, Owner: ownerDevices}
		if o, err := c.fetch(ctx, k); err == nil && string(o.uid) == uid {
			record.Tag = o.tag()
		} else if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	// Of two incarnations keep the older, whose delete is still owed. One that was never acked is the newer.
	if other, ok := h[record.Key]; !ok || record.Version-1 < other.Version-1 {
		h[record.Key] = record
	}
	return nil
}

// importNode returns the number of records that it entered.
func (m Migration) importNode(ctx context.Context, store *mailbox.Store, node string, holds holdings) (int, error) {
	var imported int
	change := func(tx *mailbox.Tx) error {
		if imported = 0; tx.Identity.Barred != "" {
			return nil
		}
		if id := tx.Identity; !id.Taken {
			id.Taken = true
			tx.SetIdentity(id)
		}
		for _, key := range slices.Sorted(maps.Keys(holds)) {
			old, found, err := tx.Lookup(key)
			if err != nil {
				return err
			}
			// Until the node first connects here, cloudcore knows better than whatever a bridge has queued for it.
			if found && tx.Session.Epoch > 0 {
				continue
			}
			if found && old.Seq != 0 {
				tx.End(old.Seq, mailbox.Superseded)
			}
			if err := tx.Note(holds[key]); err != nil {
				return err
			}
			imported++
		}
		return nil
	}
	var err error
	if m.DryRun {
		err = store.View(ctx, node, change)
	} else {
		_, err = store.Update(ctx, node, change)
	}
	if err != nil {
		return 0, fmt.Errorf("node %s: %w", node, err)
	}
	return imported, nil
}
