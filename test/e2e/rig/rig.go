// Package rig runs Farhub's real programs and real NATS servers as processes on loopback, for end-to-end tests.
// Everything that it starts ends with the test, and a failed test prints the end of each log.
package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Patience bounds each wait. It is generous because tests share a machine.
const Patience = 90 * time.Second

var built sync.Map // program name to func() (string, error)

// Binary builds hub, dispatcher or nats-server, once for the test process, into the checkout's bin/test.
func Binary(t testing.TB, name string) string {
	t.Helper()
	build, _ := built.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
		if err != nil {
			return "", err
		}
		dir, pkg := filepath.Join(strings.TrimSpace(string(root)), "bin", "test"), "github.com/farhub-io/farhub/cmd/"+name
		if name == "nats-server" {
			pkg = "github.com/nats-io/nats-server/v2"
		}
		lock := flock.New(filepath.Join(dir, name+".lock")) // packages are tested side by side
		if err := errors.Join(os.MkdirAll(dir, 0o755), lock.Lock()); err != nil {
			return "", err
		}
		defer func() { _ = lock.Close() }()
		if out, err := exec.Command("go", "build", "-o", filepath.Join(dir, name), pkg).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
		}
		return filepath.Join(dir, name), nil
	}))
	path, err := build.(func() (string, error))()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var handedOut sync.Map

// FreeAddr returns a loopback address that is free for TCP and UDP. Its port is below the range that outgoing
// connections use, so it stays free while a server on it restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(12000+rand.N(20000))
		if _, taken := handedOut.LoadOrStore(addr, true); taken {
			continue
		}
		if tcp, err := net.Listen("tcp", addr); err == nil {
			_ = tcp.Close()
			if udp, err := net.ListenPacket("udp", addr); err == nil {
				_ = udp.Close()
				return addr
			}
		}
	}
	t.Fatal("no free port")
	return ""
}

// Eventually waits until check returns nil.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	poll(t, Patience, what, check)
}

func poll(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("%s: %v", what, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Get returns the body of a 200 response.
func Get(url string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}

// Metric sums the series at a metrics address that start with prefix, such as `name{label="value"`.
func Metric(addr, prefix string) (sum float64, err error) {
	text, err := Get("http://" + addr + "/metrics")
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, prefix); ok && strings.ContainsAny(rest[:1], "{}, ") {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum, err
}
