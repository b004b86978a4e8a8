package deploy_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

func readText(path string) string { return string(must(os.ReadFile(path))) }

func TestAlertRules(t *testing.T) {
	rules, tests, manual := readText(chartDir+"/files/alerts.yaml"), readText("testdata/alerts_test.yaml"), readText(repo+"/docs/operations.md")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	if n := strings.Count(rules, "action: "); n == 0 || n != len(alerts) {
		t.Errorf("%d of %d alerts say what to do", n, len(alerts))
	}
	for _, alert := range alerts {
		if !strings.Contains(tests, alert[1]) || !strings.Contains(manual, alert[1]) {
			t.Errorf("%s needs a test, and a line in docs/operations.md", alert[1])
		}
	}
	run(t, need(t, "promtool"), "test", "rules", "testdata/alerts_test.yaml")
}

// checkMetrics lints what a hub and a dispatcher export once a node has been served, and holds the rules and the manual
// to it.
func checkMetrics(t *testing.T, addrs ...string) {
	var all string
	await(t, "every metric that an alert uses", func() error {
		all = ""
		for _, addr := range addrs {
			all += must(rig.Get("http://" + addr + "/metrics"))
		}
		for _, name := range regexp.MustCompile(`farhub_\w+`).FindAllString(readText(chartDir+"/files/alerts.yaml"), -1) {
			if !strings.Contains(all, "# TYPE "+name+" ") {
				return fmt.Errorf("nothing exports %s", name)
			}
		}
		return nil
	})
	for _, addr := range addrs {
		for _, problem := range must(promlint.New(strings.NewReader(must(rig.Get("http://" + addr + "/metrics")))).Lint()) {
			if problem.Metric != "KubeEdge_CloudHub_connected_nodes" { // users' alerts have this name
				t.Errorf("%s: %s", problem.Metric, problem.Text)
			}
		}
	}
	if strings.Contains(all, "edge-1") {
		t.Error("a label names a node")
	}
	manual := readText(repo + "/docs/operations.md")
	for _, metric := range regexp.MustCompile(`# TYPE ((?:farhub|KubeEdge)_\w+)`).FindAllStringSubmatch(all, -1) {
		if !strings.Contains(manual, "`"+metric[1]+"`") {
			t.Errorf("docs/operations.md does not list %s", metric[1])
		}
	}
}
