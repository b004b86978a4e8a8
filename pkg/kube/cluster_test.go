package kube

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAPIServerThatIsDownIsReportedAndCanBeLeft(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	listed := make(chan struct{}, 1)
	refuse := transport(func(r *http.Request) (*http.Response, error) {
		if !r.URL.Query().Has("watch") && len(listed) == 0 {
			listed <- struct{}{}
			cancel()
		}
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	})
	var log bytes.Buffer
	c, err := newCluster(refuse.config(), slog.New(slog.NewTextHandler(&log, nil)))
	must(t, err)
	var watches sync.WaitGroup
	if err := c.follow(ctx, &watches, newGraph(func(string, kind) {}), kindPod); err == nil {
		t.Error("the cluster counts as read")
	}
	watches.Wait()
	if len(listed) == 0 {
		t.Error("the reflector stayed in the retry loop that its context does not end")
	}
	if !strings.Contains(log.String(), "connection refused") {
		t.Errorf("the log has %q", &log)
	}
}

func TestWarningsDoNotFloodTheLog(t *testing.T) {
	api := scripted(func(*http.Request) any { return &corev1.Node{ObjectMeta: meta(edgeName, 1)} })
	warn := transport(func(r *http.Request) (*http.Response, error) {
		response, err := api(r)
		response.Header["Warning"] = slices.Repeat([]string{`299 - "unknown field"`}, 1000)
		return response, err
	})
	var log bytes.Buffer
	c, err := newCluster(warn.config(), slog.New(slog.NewTextHandler(&log, nil)))
	must(t, err)
	_, err = c.CoreV1().Nodes().PatchStatus(t.Context(), edgeName, []byte(`{}`))
	must(t, err)
	if n := strings.Count(log.String(), "unknown field"); n == 0 || n > 100 {
		t.Errorf("%d of 1000 warnings were logged", n)
	}
}
