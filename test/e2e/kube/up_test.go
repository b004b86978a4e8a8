package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/pkg/wire"
)

func (s *space) getNode(name string) *corev1.Node {
	s.t.Helper()
	return must(s.Client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s *space) mirrorPod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.name, Name: name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node, UID: s.getNode(node).UID, Controller: new(true)}},
		},
		Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app", Image: "app.invalid/app:1"}}},
	}
}

func podEvent(pod *corev1.Pod, name, host string) *corev1.Event {
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, Name: name},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
		Source:         corev1.EventSource{Component: "kubelet", Host: host}, Reason: "Pulled", Count: 1,
	}
}

func csr(t *testing.T, signer, node string) *certificatesv1.CertificateSigningRequest {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	subject := &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}
	return &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: unique("csr")},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: must(certutil.MakeCSR(key, subject, []string{node}, nil))(t), SignerName: signer,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		},
	}
}

func nodeRequests(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	var node corev1.Node
	for _, namespace := range []string{"null", "default"} { // v1.23, and earlier
		patch := fmt.Sprintf(`{"metadata":{"labels":{"topology.kubernetes.io/zone":%q}},"status":{"nodeInfo":{"osImage":%[1]q}}}`, namespace)
		check(t, e.askWrapped("patch", namespace+"/nodepatch/"+e.Name, patch, "", &node))
		equal(t, "patched", []string{node.Labels[corev1.LabelTopologyZone], s.getNode(e.Name).Status.NodeInfo.OSImage}, []string{namespace, namespace})
	}
	node = corev1.Node{}
	check(t, e.askBare("default/node/"+e.Name, nil, &node))
	equal(t, "queried", node.UID, s.getNode(e.Name).UID)

	node.Labels["site"] = "south"
	check(t, e.askOK(hollow.Kubelet("update", e.nodeRow()), node))
	equal(t, "label", s.getNode(e.Name).Labels["site"], "south")

	status := "default/nodestatus/" + e.Name
	check(t, e.askOK(hollow.Kubelet("insert", status), e.node()))
	node.Status.NodeInfo.OSImage = "legacy"
	reply := must(e.ask(hollow.Kubelet("update", status), map[string]any{"UID": node.UID, "Status": node.Status}))(t)
	equal(t, "reply", reply.Route.Resource+" "+reply.Text(), "default/node/"+e.Name+" OK")
	equal(t, "status", s.getNode(e.Name).Status.NodeInfo.OSImage, "legacy")

	resource := "kube-node-lease/lease/" + e.Name
	var old coordinationv1.Lease
	check(t, e.renewLease())
	check(t, e.askWrapped("query", resource, nil, "", &old))
	check(t, e.renewLease())
	if err := e.askWrapped("update", resource, old, "", nil); !apierrors.IsConflict(err) {
		t.Errorf("renewing an old lease: %v", err)
	}

	request := csr(t, certificatesv1.KubeletServingSignerName, e.Name)
	resource = "default/certificatesigningrequest/" + request.Name
	check(t, e.askWrapped("insert", resource, request, "", nil))
	var stored certificatesv1.CertificateSigningRequest
	check(t, e.askBare(resource, nil, &stored))
	equal(t, "CSR", stored.Spec.Request, request.Spec.Request)
	reply = must(e.ask(wire.Route{Source: "metamanager", Group: "meta", Operation: "query", Resource: "k8s/ca.crt"}, nil))(t)
	equal(t, "CA", reply.Route.Source+reply.Text(), "cloudhub"+string(must(os.ReadFile(s.Config.CAFile))(t)))
}

func podRequests(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	pod := s.addPod("web", e.Name, "automountServiceAccountToken: true")

	token := must(e.token(pod, "default"))(t)
	equal(t, "audiences, by which the edge files the token", token.Spec.Audiences, nil)
	review := must(s.Client.AuthenticationV1().TokenReviews().Create(t.Context(),
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Status.Token}}, metav1.CreateOptions{}))(t)
	equal(t, "the token's user", review.Status.User.Username, "system:serviceaccount:"+s.name+":default")

	// An edge waits for no answer to an event, and gets none.
	event := podEvent(pod, "pulled", e.Name)
	for _, operation := range []string{"insert", "update", "patch"} {
		event.Count++
		content := any(*event)
		if operation == "patch" {
			content = map[string]any{"event": *event, "patchData": `{"count":4}`}
		}
		go func() { _, _ = e.ask(hollow.Kubelet(operation, s.row("event", "pulled")), content) }()
		eventually(t, "the event is written by "+operation, func() bool {
			stored, err := s.Client.CoreV1().Events(s.name).Get(t.Context(), "pulled", metav1.GetOptions{})
			return err == nil && stored.Count == event.Count
		})
	}

	mirror := s.mirrorPod("static", e.Name)
	check(t, e.askWrapped("insert", podRow(mirror), mirror, podRow(mirror), mirror))
	equal(t, "the mirror pod", mirror.UID, s.getPod("static").UID)
	check(t, e.askOK(hollow.Kubelet("delete", podRow(mirror)), mirror.UID))
	e.awaitGone(podRow(mirror))
	check(t, e.deletePod(mirror))
	if err := e.setPhase(mirror, corev1.PodRunning); !apierrors.IsNotFound(err) {
		t.Errorf("patching a pod that is gone: %v", err)
	}
	predecessor := pod.DeepCopy()
	predecessor.UID = "earlier"
	check(t, e.deletePod(predecessor))
	equal(t, "deletion of the successor", s.getPod("web").DeletionTimestamp, nil)

	report := func(pod *corev1.Pod, phase corev1.PodPhase) any {
		return map[string]any{"UID": pod.UID, "Name": pod.Name, "Status": corev1.PodStatus{Phase: phase}}
	}
	check(t, e.askOK(hollow.Kubelet("update", s.row("podstatus", "web")), report(pod, corev1.PodRunning)))
	equal(t, "phase", s.getPod("web").Status.Phase, corev1.PodRunning)
	s.deletePod("web", 3600)
	ghost := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.name, Name: "ghost", UID: "ghost-uid"}}
	e.save(podRow(ghost), []byte(ghost.UID))
	check(t, e.askOK(hollow.Kubelet("update", s.name+"/podstatus"), []any{report(pod, corev1.PodSucceeded), report(ghost, corev1.PodRunning)}))
	equal(t, "the finished pod", s.getPod("web"), nil)
	e.awaitGone(podRow(ghost))
}

func otherRequestsAreRefused(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	reply := must(e.ask(wire.Route{Source: "metaserver", Group: "dynamiccontroller", Operation: "null", Resource: "null"},
		map[string]string{"ID": "1", "Verb": "list"}))(t)
	if text := reply.Text(); reply.Route.Operation != "applicationResponse" || !strings.Contains(text, `"Status":"Rejected"`) {
		t.Errorf("MetaServer got %s", text)
	}
	for _, route := range []wire.Route{
		{Source: "websocket", Group: "hub", Operation: "UpdateNodeActionStatus", Resource: "operations.kubeedge.io/v1alpha2/nodeupgradejob/j/node/" + e.Name},
		hollow.Kubelet("query", s.row("service", "web")),
		hollow.Kubelet("query", ""),
	} {
		if reply := must(e.ask(route, nil))(t); !reply.Failed() || !strings.Contains(reply.Text(), "no counterpart") {
			t.Errorf("%v got %s", route, reply.Body)
		}
	}
	for _, content := range []any{"not JSON", 7, []int{1}} {
		if err := e.askWrapped("patch", "null/nodepatch/"+e.Name, content, "", nil); !apierrors.IsBadRequest(err) {
			t.Errorf("a patch of %v got %v", content, err)
		}
	}
}

func denied(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil || !apierrors.IsForbidden(err) && !strings.HasPrefix(err.Error(), "farhub: Forbidden: ") {
		t.Errorf("%s: got %v, want a denial", what, err)
	}
}

func confinement(t *testing.T, f *farhub, s *space) {
	e, other := f.join(t, "edge"), f.join(t, "other")
	for _, name := range []string{"theirs", "init", "debug"} {
		s.setSecret(name, "x")
	}
	s.setConfigMap("theirs", "x")
	s.apply(t, s.name, `{"apiVersion":"v1","kind":"ServiceAccount","metadata":{"name":"admin"}}`)
	mine := s.addPod("mine", e.Name, `automountServiceAccountToken: true, initContainers: [{name: i, image: i, envFrom: [{secretRef: {name: init}}]}]`)
	theirs := s.addPod("theirs", other.Name, `automountServiceAccountToken: true, imagePullSecrets: [{name: theirs}], volumes: [{name: c, configMap: {name: theirs}}]`)
	must(s.Kubectl(t.Context(), "", "-n", s.name, "patch", "pod", "mine", "--subresource=ephemeralcontainers", "-p",
		`{"spec":{"ephemeralContainers":[{"name":"d","image":"d","env":[{"name":"A","valueFrom":{"secretKeyRef":{"name":"debug","key":"value"}}}]}]}}`))(t)
	for _, name := range []string{"init", "debug"} {
		e.awaitRow(s.row("secret", name), "")
		check(t, e.askBare(s.row("secret", name), nil, &corev1.Secret{}))
	}
	must(s.Client.CoreV1().Events(s.name).Create(t.Context(), podEvent(theirs, "theirs", other.Name), metav1.CreateOptions{}))(t)
	theirCSR := csr(t, certificatesv1.KubeletServingSignerName, other.Name)
	check(t, other.askWrapped("insert", "default/certificatesigningrequest/"+theirCSR.Name, theirCSR, "", nil))

	query := func(resource string) error { return e.askBare(resource, nil, &struct{}{}) }
	write := func(operation, resource string, content any) error {
		return e.askWrapped(operation, resource, content, "", nil)
	}
	tell := func(operation, resource string, content any) error {
		return e.askOK(hollow.Kubelet(operation, resource), content)
	}
	token := func(pod *corev1.Pod, account string, audiences ...string) error {
		_, err := e.token(pod, account, audiences...)
		return err
	}
	mirror := func(change func(*corev1.Pod)) error {
		pod := s.mirrorPod("static", e.Name)
		change(pod)
		return write("insert", podRow(pod), pod)
	}
	patchNode := func(patch string) error { return write("patch", "null/nodepatch/"+e.Name, patch) }
	master := e.node()
	master.Labels["node-role.kubernetes.io/control-plane"] = ""
	lease := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: other.Name}}

	before := f.metric(t, `farhub_kube_requests_total{result="denied"`)
	attempts := map[string]error{
		"another's Secret":             query(s.row("secret", "theirs")),
		"another's ConfigMap":          query(s.row("configmap", "theirs")),
		"a Secret that does not exist": query(s.row("secret", "absent")),
		"another's Node":               query("default/node/" + other.Name),
		"another's CSR":                query("default/certificatesigningrequest/" + theirCSR.Name),
		"a CSR in another's name":      write("insert", "default/certificatesigningrequest/x", csr(t, certificatesv1.KubeletServingSignerName, other.Name)),
		"a client CSR":                 write("insert", "default/certificatesigningrequest/x", csr(t, certificatesv1.KubeAPIServerClientKubeletSignerName, e.Name)),
		"another's token":              token(theirs, "default"),
		"another account's token":      token(mine, "admin"),
		"another audience's token":     token(mine, "default", "vault"),
		"an unbound token":             e.askBare(s.row("serviceaccounttoken", "default"), authenticationv1.TokenRequest{}, &struct{}{}),
		"another's pod status":         e.setPhase(theirs, corev1.PodFailed),
		"another's whole pod status":   tell("update", s.row("podstatus", "theirs"), map[string]any{"Name": "theirs"}),
		"deleting another's pod":       e.deletePod(theirs),
		"pod labels":                   e.patchPod(mine, `{"metadata":{"labels":{"app":"payments"}}}`),
		"pod claims":                   e.patchPod(mine, `{"status":{"resourceClaimStatuses":[{"name":"a"}]}}`),
		"a pod that is no mirror":      mirror(func(p *corev1.Pod) { p.Annotations = nil }),
		"a mirror elsewhere":           mirror(func(p *corev1.Pod) { p.Spec.NodeName = other.Name }),
		"a mirror with no owner":       mirror(func(p *corev1.Pod) { p.OwnerReferences = nil }),
		"a mirror with a Secret":       mirror(func(p *corev1.Pod) { p.Spec.ImagePullSecrets = theirs.Spec.ImagePullSecrets }),
		"a mirror with an account":     mirror(func(p *corev1.Pod) { p.Spec.DeprecatedServiceAccount = "admin" }),
		"registering another":          write("insert", other.nodeRow(), other.node()),
		"registering under a disguise": write("insert", e.nodeRow(), other.node()),
		"registering with a role":      write("insert", e.nodeRow(), master),
		"updating to a role":           tell("update", e.nodeRow(), master),
		"another's Node status":        write("patch", "null/nodepatch/"+other.Name, `{}`),
		"another's whole Node status":  tell("update", "default/nodestatus/"+other.Name, struct{}{}),
		"a restricted label":           patchNode(`{"metadata":{"labels":{"node-restriction.kubernetes.io/pci":"yes"}}}`),
		"dropping the edge role":       patchNode(`{"metadata":{"labels":{"node-role.kubernetes.io/edge":null}}}`),
		"dropping all labels":          patchNode(`{"metadata":{"labels":{"$patch":"replace"}}}`),
		"Node owners":                  patchNode(`{"metadata":{"ownerReferences":[]}}`),
		"another's Lease":              write("query", "kube-node-lease/lease/"+other.Name, nil),
		"a Lease under a disguise":     write("insert", "kube-node-lease/lease/"+e.Name, lease),
		"a Lease elsewhere":            write("query", "kube-system/lease/"+e.Name, nil),
		"an event as another":          tell("insert", s.row("event", "a"), podEvent(mine, "a", other.Name)),
		"an event about another's pod": tell("insert", s.row("event", "a"), podEvent(theirs, "a", e.Name)),
		"changing another's event":     tell("update", s.row("event", "theirs"), podEvent(mine, "theirs", e.Name)),
	}
	for what, err := range attempts {
		denied(t, what, err)
	}
	if counted := f.metric(t, `farhub_kube_requests_total{result="denied"`) - before; counted < float64(len(attempts)) {
		t.Errorf("%v denials were counted, of %d", counted, len(attempts))
	}
	check(t, patchNode(`{"spec":{"unschedulable":true}}`))
	equal(t, "the spec after a status patch", s.getNode(e.Name).Spec.Unschedulable, false)
	equal(t, "pushes of another's objects", e.got("theirs"), nil)
}

func cloudNodesNameGetsNothing(t *testing.T, f *farhub, s *space) {
	// It enrols first, as a cloudcore that did not check would have let it.
	e := f.enrolled(t, unique("cloud"), f.token)
	s.apply(t, "default", fmt.Sprintf(`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q}}`, e.Name))
	if _, err := hollow.Enrol(t.Context(), f.enrol[0], f.token, e.Name); err == nil || !strings.Contains(err.Error(), "not an edge node") {
		t.Errorf("enrolling under a cloud node's name: %v", err)
	}

	e.connect()
	s.setSecret("creds", "x")
	pod := s.addPod("web", e.Name, usesBoth+", automountServiceAccountToken: true")
	denied(t, "registering", e.register())
	denied(t, "its Secret", e.askBare(s.row("secret", "creds"), nil, &struct{}{}))
	denied(t, "its Lease", e.renewLease())
	denied(t, "its pod", e.setPhase(pod, corev1.PodFailed))
	denied(t, "the edge role", e.askWrapped("patch", "null/nodepatch/"+e.Name, `{"metadata":{"labels":{"node-role.kubernetes.io/edge":""}}}`, "", nil))
	f.run(t, "resync", e.Name)
	s.flush(f.join(t, "edge"))
	equal(t, "pushes", e.got(""), nil)

	must(s.Kubectl(t.Context(), "", "label", "node", e.Name, "node-role.kubernetes.io/edge="))(t)
	e.awaitRow(s.row("secret", "creds"), "")
	e.awaitRow(podRow(pod), "")

	// Without the label it cannot register its way back, as it can after a delete.
	must(s.Kubectl(t.Context(), "", "label", "node", e.Name, "node-role.kubernetes.io/edge-"))(t)
	eventually(t, "requests are denied", func() bool { return apierrors.IsForbidden(e.renewLease()) })
	denied(t, "registering again", e.register())
}

// Deleting a Node ends neither the connection, the queue nor the certificate.
func deletedNodeKeepsItsPlace(t *testing.T, f *farhub, s *space) {
	e := f.join(t, "edge")
	s.setSecret("creds", "x")
	old := s.addPod("old", e.Name, usesBoth)
	e.awaitRow(s.row("secret", "creds"), "")
	e.withhold.Store(new(func(m *wire.Envelope) bool { return strings.HasSuffix(m.Route.Resource, "/unacked") }))
	unacked := podRow(s.addPod("unacked", e.Name, ""))
	e.awaitRow(unacked, "")
	epoch := f.status(t, e).Session.Epoch

	must(s.Kubectl(t.Context(), "", "delete", "node", e.Name))(t)
	eventually(t, "requests are denied", func() bool { return apierrors.IsForbidden(e.renewLease()) })
	late := s.addPod("late", e.Name, "")
	s.deletePod("old", 0) // as the pod garbage collector does
	e.awaitGone(podRow(old))
	e.awaitGone(s.row("secret", "creds"))
	equal(t, "pushes of a new pod", e.got(podRow(late)), nil)
	equal(t, "pushes of a pod that still exists", e.got(unacked), []string{"insert " + unacked})
	equal(t, "the connection's epoch", f.status(t, e).Session.Epoch, epoch)

	// edgecore restarts, with the certificate that it had.
	e.stop()
	e.withhold.Store(nil)
	e.connect()
	eventually(t, "what was queued is sent again", func() bool { return len(e.got(unacked)) > 1 })
	check(t, e.register())
	e.awaitRow(podRow(late), "")
	check(t, e.renewLease())
}
