package api

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/test/e2e/rig"
)

var screenshot = flag.String("screenshot", "", "run the page test's traffic for two minutes, and save the page to this PNG file")

// browser is a tab of headless Chromium. Its test fails if the page throws, or asks another host for anything.
type browser struct {
	fleet
	tab context.Context
	url string
}

func (f fleet) browse() browser {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "true" {
		f.Fatal(err)
	} else if err != nil {
		f.Skip("the page is not tested: ", err)
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.NoSandbox, chromedp.IgnoreCertErrors, chromedp.WindowSize(1440, 1080), chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	addr := f.dispatchers[0].API
	tab, closeTab := chromedp.NewContext(allocator, chromedp.WithListener(func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			f.Errorf("the page threw %v", e.ExceptionDetails)
		case *network.EventRequestWillBeSent:
			if !strings.Contains(e.Request.URL, addr+"/") && !strings.HasPrefix(e.Request.URL, "data:") {
				f.Errorf("the page asked for %s", e.Request.URL)
			}
		}
	}))
	f.Cleanup(func() { closeTab(); stop() })
	b := browser{f, tab, "https://any:" + f.nats.CLI("kubeconfig", "--read-only", "--token-only") + "@" + addr + "/ui/"}
	b.do()
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.tab, actions...); err != nil {
		b.Fatal(err)
	}
}

func (b browser) eval(script string) string {
	return must(chromedp.Run(b.tab, chromedp.Evaluate[string]("String("+script+")")))
}

// shows waits until an element's text has each phrase.
func (b browser) shows(id string, phrases ...string) {
	b.Helper()
	rig.Eventually(b, "#"+id, func() error {
		return has(b.eval(fmt.Sprintf("document.getElementById(%q)?.innerText", id)), phrases...)
	})
}

// traffic sends to nodes in turn until the test ends, at a rate that swells and ebbs.
func (f fleet) traffic(nodes []string) {
	client := f.nats.Client()
	var wg sync.WaitGroup
	f.Cleanup(wg.Wait)
	wg.Go(func() {
		for i := 0; f.Context().Err() == nil; i++ {
			client.SendAsync(f.Context(), nodes[i%len(nodes)], dispatch.Message{Resource: "tick"}, func(dispatch.Receipt, error) {})
			time.Sleep(time.Duration(2+i/2500%3) * time.Millisecond)
		}
	})
}

func TestPage(t *testing.T) {
	t.Parallel()
	f := start(t, 1, 3, 1)
	b := f.browse()
	var names []string
	for i := range 24 {
		names = append(names, fmt.Sprintf("shop-%02d", i+1))
		if n := f.join(names[i]); i != 2 {
			n.acceptAnything()
		}
	}
	f.kubectl(manifest("Message", "m", `node: depot-1, resource: "<img src=x onerror=alert(1)>", body: hunter2`), "create -f -")
	b.do(chromedp.Navigate(b.url))
	b.shows("link", "live")
	b.shows("totals", "Nodes 25 Online 24 Offline 1")
	b.shows("found", "1–12 of 25")
	f.kubectl("", "label edgenodes --all region=north")
	f.kubectl("", "label edgenodes shop-02 shop-03 shop-05 tier=canary")
	f.kubectl(manifest("Rollout", "prices", "selector: {}, resource: config/prices, body: hunter2"), "create -f -")
	f.kubectl(manifest("Rollout", "firmware", "selector: {}, resource: firmware/till, body: bad, waveSize: 25%"), "create -f -")
	f.kubectl(manifest("Rollout", "debug", "selector: {matchLabels: {tier: canary}}, resource: config/log, body: 1"), "create -f -")
	f.traffic(names[3:])
	b.shows("rollouts", "prices Progressing 24 0 1 0", "firmware Paused", "debug Complete 3 0 0 0")
	b.shows("hubs", "serving")
	b.shows("latency-now", "median", "p99")
	if rate := b.eval(`document.getElementById("rate-now").value`); rate == "0" || b.eval(`document.querySelectorAll("#hubs tr").length`) != "3" {
		t.Errorf("the page shows a rate of %s, and hubs:\n%s", rate, b.eval("hubs.innerText"))
	}

	b.do(chromedp.Click(chromedp.CSS("#nodes a")))
	b.shows("why", "No node has ever connected")
	b.shows("queue", "<img src=x onerror=alert(1)>", "the node is offline")
	b.do(chromedp.Click(chromedp.CSS("#next")), chromedp.Click(chromedp.CSS("#next")))
	b.shows("found", "25–25 of 25")
	b.do(chromedp.SendKeys(chromedp.CSS("#query"), "CANARY shop-03"))
	b.shows("found", "1–1 of 1")
	b.shows("nodes", "shop-03 stuck")
	b.do(chromedp.Click(chromedp.CSS("#nodes a")))
	b.shows("queue", "firmware/till", "disk <data> is full")
	if page := b.eval("document.body.innerHTML"); strings.Contains(page, "hunter2") || strings.Contains(page, "<data>") {
		t.Errorf("the page has a body, or an edge's markup:\n%s", page)
	}

	if *screenshot != "" {
		b.eval(`query.value = ""`)
		b.do(chromedp.Sleep(2 * time.Minute))
		must(0, os.WriteFile(*screenshot, must(chromedp.Run(b.tab, chromedp.FullScreenshot(100))), 0o644))
	}
	f.dispatchers[0].Kill()
	b.shows("link", "reconnecting")
	f.dispatchers[0].Start()
	b.shows("link", "live")
}
