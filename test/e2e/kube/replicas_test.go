package kube

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/farhub-io/farhub/pkg/kube/hollow"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

func replicas(t *testing.T, _ *farhub, s *space) {
	f := startFarhub(t, s.cluster, 1)
	first, second := f.startDispatcher(), f.startDispatcher()
	edges := make([]*edge, 16) // Enough that each replica is all but sure to own some.
	s.setSecret("creds", "x")
	s.setConfigMap("settings", "round 0")
	for i := range edges {
		edges[i] = f.join(t, "edge")
		s.addPod(fmt.Sprint("keep-", i), edges[i].Name, usesBoth)
	}
	// Each round changes a ConfigMap, and replaces one pod on every node.
	round := 0
	change := func() {
		round++
		s.setConfigMap("settings", fmt.Sprint("round ", round))
		for i, e := range edges {
			if s.addPod(fmt.Sprintf("pod-%d-%d", round, i), e.Name, ""); round > 1 {
				s.deletePod(fmt.Sprintf("pod-%d-%d", round-1, i), 0)
			}
		}
	}
	arrives := func() {
		t.Helper()
		for i, e := range edges {
			e.awaitRow(s.row("configmap", "settings"), fmt.Sprint("round ", round))
			e.awaitRow(s.row("pod", fmt.Sprintf("pod-%d-%d", round, i)), "")
			e.awaitGone(s.row("pod", fmt.Sprintf("pod-%d-%d", round-1, i)))
		}
	}
	eventually(t, "each replica has a share of the nodes and of the requests", func() bool {
		change()
		arrives()
		return !slices.ContainsFunc(f.dispatchers, func(d *rig.Dispatcher) bool {
			return must(rig.Metric(d.Metrics, "farhub_reconcile_sent_total"))(t) == 0 || must(rig.Metric(d.Metrics, "farhub_kube_requests_total"))(t) == 0
		})
	})

	// One is paused through two rounds, and wakes with the first still to be read.
	first.Signal(syscall.SIGSTOP)
	change()
	arrives()
	change()
	arrives()
	first.Signal(syscall.SIGCONT)
	change()
	second.Kill()
	change()
	arrives()

	first.Kill()
	briefly, cancel := context.WithTimeout(t.Context(), 2*time.Second) // It would try until a dispatcher is back.
	defer cancel()
	if _, err := hollow.Enrol(briefly, f.enrol[0], f.token, unique("late")); err == nil {
		t.Error("a name was enrolled with no dispatcher to check it")
	}
	if err := edges[0].renewLease(); err == nil || !strings.Contains(err.Error(), "dispatcher") {
		t.Errorf("a request with no dispatcher: %v", err)
	}
	change()
	f.startDispatcher()
	arrives()

	for i, e := range edges {
		highest := map[string]int{}
		for _, m := range e.pushed(s.name) {
			version := must(strconv.Atoi(m.Header.ResourceVersion))(t)
			if version < highest[m.Route.Resource] {
				t.Errorf("%s went back from version %d to %d", m.Route.Resource, highest[m.Route.Resource], version)
			}
			highest[m.Route.Resource] = version
		}
		for _, row := range []string{s.row("pod", fmt.Sprint("keep-", i)), s.row("secret", "creds")} {
			equal(t, "pushes of what never changed", e.got(row), []string{"insert " + row})
		}
	}

	check(t, edges[0].askBare(s.row("secret", "creds"), nil, &corev1.Secret{}))
	for i := range edges {
		s.deletePod(fmt.Sprint("keep-", i), 0)
	}
	for _, e := range edges {
		e.awaitGone(s.row("secret", "creds"))
	}
}
