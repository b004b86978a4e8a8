package kube

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// FuzzNames checks that the names which we take apart give back what they were made of.
func FuzzNames(f *testing.F) {
	f.Add("shop", "menu", "7c1e", "modbus")
	f.Add("", "site.edge-1", "", "a/b")
	f.Fuzz(func(t *testing.T, namespace, name, uid, protocol string) {
		if strings.Contains(namespace+name+uid, "/") || strings.Contains(uid, ".") || !utf8.ValidString(uid+" "+protocol) {
			t.Skip("the API server allows no such name")
		}
		k := kindModel.key(namespace, name)
		if got := parseKey(k.String()); got != k {
			t.Errorf("the key %q reads as %+v", k, got)
		}
		if got := parseTwinResource("device/" + namespace + "/" + name + "/state/update"); got != (key{namespace, "devicestate", name}) {
			t.Errorf("the twin resource reads as %+v", got)
		}
		if node, id := parseSyncName(name + "." + uid); node != name || id != uid {
			t.Errorf("the ObjectSync's name reads as %q and %q", node, id)
		}
		body, err := remains(edgeName, k, (&object{uid: types.UID(uid), protocol: protocol}).tag())
		must(t, err)
		var deleted struct {
			Metadata metav1.ObjectMeta
			Spec     struct{ Protocol string }
		}
		must(t, json.Unmarshal(body.Bytes(), &deleted))
		if string(deleted.Metadata.UID) != uid || deleted.Spec.Protocol != protocol {
			t.Errorf("the tag reads as %s", body.Bytes())
		}
	})
}
