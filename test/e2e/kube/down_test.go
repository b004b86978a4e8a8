package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/farhub-io/farhub/pkg/wire"
)

const usesBoth = `volumes: [{name: c, configMap: {name: settings}}, {name: s, secret: {secretName: creds}}]`

func podRunsAndIsDeleted(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	check(t, e.renewLease())
	e.runPods()
	s.setConfigMap("settings", "first")
	s.setSecret("creds", "first")
	graceful := s.addPod("graceful", e.Name, usesBoth+", automountServiceAccountToken: true")
	forced := s.addPod("forced", e.Name, usesBoth)
	s.awaitRunning("graceful")
	s.awaitRunning("forced")

	s.setConfigMap("settings", "second")
	e.awaitRow(s.row("configmap", "settings"), "second")
	must(s.Kubectl(t.Context(), "", "label", "node", e.Name, "site=north"))(t)
	e.awaitRow(e.nodeRow(), "north")

	s.deleteGracefully("graceful")
	eventually(t, "the kubelet drops the pod", func() bool { return e.pod(graceful.UID) == nil })
	e.awaitGone(podRow(graceful))
	s.flush(e)
	if e.row(s.row("secret", "creds")) == "" {
		t.Error("the Secret went while a pod still used it")
	}
	s.deletePod("forced", 0)
	eventually(t, "the kubelet drops the pod", func() bool { return e.pod(forced.UID) == nil })
	e.awaitGone(s.row("secret", "creds"))
	e.awaitGone(s.row("configmap", "settings"))

	s.setSecret("creds", "too late")
	s.flush(e)
	for _, m := range e.pushed("/secret/") {
		if strings.Contains(string(m.Body), "too late") {
			t.Error("a Secret was sent after its last pod had gone")
		}
	}
}

func deliveryOnlyReadsAndFetchesOnce(t *testing.T, f *farhub, s *space) {
	edges := []*edge{f.join(t, "a"), f.join(t, "b"), f.join(t, "c")}
	s.setSecret("unused", "x")
	s.setSecret("creds", "first")
	s.addPod("cloud", "not-an-edge", `volumes: [{name: s, secret: {secretName: unused}}]`)
	for _, e := range edges {
		s.addPod(e.Name, e.Name, `volumes: [{name: s, secret: {secretName: creds}}]`)
	}
	for _, value := range []string{"first", "second"} {
		s.setSecret("creds", value)
		for _, e := range edges {
			e.awaitRow(s.row("secret", "creds"), value)
			check(t, e.askBare(s.row("secret", "creds"), nil, &corev1.Secret{}))
		}
	}
	eventually(t, "the audit log, which trails the replies, has both", func() bool { return len(s.calls(t, f.user, s.name)) >= 2 })
	equal(t, "API calls", s.calls(t, f.user, s.name), []string{"get secrets/creds", "get secrets/creds"})
}

func volumesGoDown(t *testing.T, f *farhub, s *space) {
	e, mine, theirs := f.join(t, "edge"), unique("pv"), unique("pv")
	for _, secret := range []string{"stage", "controller"} {
		s.setSecret(secret, "x")
	}
	s.apply(t, s.name, fmt.Sprintf(`
kind: List
apiVersion: v1
items:
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
   claimRef: {namespace: %[3]s, name: data}, csi: {driver: disk.example, volumeHandle: a,
   nodeStageSecretRef: {namespace: %[3]s, name: stage}, controllerPublishSecretRef: {namespace: %[3]s, name: controller}}}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: %[2]s}, spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
   claimRef: {namespace: other, name: data}, hostPath: {path: /data}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
   spec: {volumeName: %[1]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: grab},
   spec: {volumeName: %[2]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %[1]s},
   spec: {attacher: disk.example, nodeName: %[4]s, source: {persistentVolumeName: %[1]s}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: %[2]s},
   spec: {attacher: disk.example, nodeName: other, source: {persistentVolumeName: %[2]s}}}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disk.example}, spec: {tokenRequests: [{audience: disks}]}}
`, mine, theirs, s.name, e.Name))
	pod := s.addPod("db", e.Name, `volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, persistentVolumeClaim: {claimName: grab}}]`)

	rows := []string{s.row("persistentvolumeclaim", "data"), "null/persistentvolume/" + mine, s.row("secret", "stage")}
	for _, row := range append(rows, "default/volumeattachment/"+mine) {
		e.awaitRow(row, "")
		var object metav1.PartialObjectMetadata
		check(t, e.askBare(row, nil, &object))
		equal(t, "name in the reply", object.Name, row[strings.LastIndexByte(row, '/')+1:])
	}
	must(e.token(pod, "default", "disks"))(t)
	for _, row := range []string{"null/persistentvolume/" + theirs, "default/volumeattachment/" + theirs, s.row("secret", "controller")} {
		denied(t, row, e.askBare(row, nil, &struct{}{}))
		equal(t, "pushes of "+row, e.got(row), nil)
	}
	s.deletePod("db", 0)
	for _, row := range rows {
		e.awaitGone(row)
	}
}

func recreatedPodWaitsForTheOldDelete(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	old := s.addPod("web", e.Name, "")
	e.awaitRow(podRow(old), "")
	f.awaitDrained(t, e)
	e.stop()
	s.deletePod("web", 0)
	next := s.addPod("web", e.Name, "")
	must(s.Kubectl(t.Context(), "", "-n", s.name, "label", "pod", "web", "changed=while-away"))(t)
	f.awaitQueue(t, e, func(n int) bool { return n >= 2 })

	e.withhold.Store(new(func(m *wire.Envelope) bool { return m.Route.Operation == wire.OpDelete }))
	e.connect()
	s.flush(e)
	if e.pod(old.UID) != nil || e.pod(next.UID) != nil {
		t.Fatalf("with the delete unacked, the node was sent %q", e.got("/pod/web"))
	}
	check(t, e.link.Load().Ack(t.Context(), e.pushed("/pod/web")[1]))
	e.awaitRow(podRow(next), "while-away")
	equal(t, "pushes", slices.Compact(e.got("/pod/web")), []string{"insert " + podRow(old), "delete " + podRow(old), "insert " + podRow(old)})
}

func reconnectSendsNothingAndRefillSendsAll(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	s.setConfigMap("settings", "x")
	s.setSecret("creds", "x")
	rows := []string{s.row("configmap", "settings"), s.row("secret", "creds"), podRow(s.addPod("web", e.Name, usesBoth))}
	sent := func(e *edge, times int) {
		t.Helper()
		for _, row := range rows {
			eventually(t, row+" arrives", func() bool { return len(e.got(row)) >= times })
		}
		s.flush(e)
		for _, row := range rows {
			equal(t, "pushes", e.got(row), slices.Repeat([]string{"insert " + row}, times))
		}
		f.awaitDrained(t, e)
	}
	sent(e, 1)

	// A restart with the database. The kubelet reads its Node from there, so that is sent again.
	e.stop()
	e.connect()
	e.save(e.nodeRow(), nil)
	if err := e.register(); !apierrors.IsAlreadyExists(err) {
		t.Fatalf("registering again: %v", err)
	}
	e.awaitRow(e.nodeRow(), e.Name)
	sent(e, 1)

	f.run(t, "resync", e.Name)
	sent(e, 2)

	e.stop()
	wiped := f.enrolled(t, e.Name, f.run(t, "token", "create", "--node", e.Name))
	wiped.connect()
	sent(wiped, 1)
	wiped.awaitRow(e.nodeRow(), e.Name)
}

func missingObjects(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	e.runPods()
	required := s.addPod("required", e.Name, usesBoth)
	s.addPod("optional", e.Name, `volumes: [{name: c, configMap: {name: extra, optional: true}}, {name: s, secret: {secretName: extra, optional: true}}]`)
	s.awaitRunning("optional")
	if err := e.mount(required); err == nil || !strings.Contains(err.Error(), `"settings" not found`) {
		t.Errorf("mounting what is missing: %v", err)
	}
	for _, row := range []string{s.row("configmap", "settings"), s.row("secret", "creds"), s.row("configmap", "extra")} {
		equal(t, "row "+row, e.row(row), "")
	}
	equal(t, "phase", s.getPod("required").Status.Phase, corev1.PodPending)

	s.setConfigMap("settings", "x")
	s.setSecret("creds", "x")
	s.awaitRunning("required")
	s.setConfigMap("extra", "late")
	e.awaitRow(s.row("configmap", "extra"), "late")
}

// The edge stores a reply on a goroutine of its own, so one may land after a later push.
func replyThatCrossedIsFollowedUp(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	for name, later := range map[string]func(){
		"deleted": func() { s.deletePod("deleted", 0) },
		"changed": func() {
			pod := s.getPod("changed")
			pod.Labels = map[string]string{"n": unique("n")}
			must(s.Client.CoreV1().Pods(s.name).Update(t.Context(), pod, metav1.UpdateOptions{}))(t)
		},
	} {
		// A crossing needs the change within a second of the reply, which a busy machine can miss.
		eventually(t, "what a reply crossed is sent twice", func() bool {
			pod := s.getPod(name)
			if pod == nil {
				pod = s.addPod(name, e.Name, "")
			}
			e.awaitRow(podRow(pod), string(pod.UID))
			check(t, e.setPhase(pod, corev1.PodRunning))
			before := len(e.pushed(podRow(pod)))
			later()
			return within(5*time.Second, func() bool {
				pushes := e.pushed(podRow(pod))[before:]
				n := len(pushes)
				return n > 1 && slices.Equal(pushes[n-1].Body, pushes[n-2].Body) && pushes[n-1].Header.ID != pushes[n-2].Header.ID &&
					(name == "deleted") == (pushes[n-1].Route.Operation == wire.OpDelete)
			})
		})
	}
}

func burstLeavesNodesReady(t *testing.T, f *farhub, s *space) {
	const pods, each = 20, 99
	busy, quiet := f.join(t, "busy"), f.join(t, "quiet")
	busy.keepLease()
	quiet.keepLease()
	var creates errgroup.Group
	creates.SetLimit(4)
	for i := range pods * each {
		creates.Go(func() error {
			_, err := s.Client.CoreV1().ConfigMaps(s.name).Create(t.Context(),
				&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}}, metav1.CreateOptions{})
			return err
		})
	}
	check(t, creates.Wait())
	for i := range pods {
		volumes := make([]corev1.Volume, each)
		for j := range volumes {
			volumes[j].Name = fmt.Sprint("c", i*each+j)
			volumes[j].ConfigMap = &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: volumes[j].Name}}
		}
		s.addPod(fmt.Sprint("p", i), busy.Name, "volumes: "+string(must(json.Marshal(volumes))(t)))
	}

	// At 30 acks a second the burst lasts twice as long as a node may be silent.
	first := s.getPod("p0")
	busy.awaitRow(podRow(first), "")
	check(t, busy.setPhase(first, corev1.PodRunning))
	if n := len(busy.got(s.name)); n >= pods*(each+1) {
		t.Errorf("a status reply came after all %d pushes", n)
	}
	for i := range pods {
		eventually(t, "the burst is delivered", func() bool {
			done := within(time.Second, func() bool { return busy.row(s.row("pod", fmt.Sprint("p", i))) != "" })
			if !s.ready(t, busy.Name) || !s.ready(t, quiet.Name) {
				t.Fatal("a node is not Ready")
			}
			return done
		})
	}
	for i := range pods * each {
		busy.awaitRow(s.row("configmap", fmt.Sprint("c", i)), "")
	}
}
