// Package deploy_test runs what is in deploy/: the compose file in real containers, the chart on a real API server,
// and the rules and the dashboard in real Prometheus.
package deploy_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const (
	repo       = "../../.."
	composeDir = repo + "/deploy/compose"
	chartDir   = repo + "/deploy/helm/farhub"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// lacking skips a test, except in CI.
func lacking(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil {
		return
	} else if os.Getenv("CI") == "true" {
		t.Fatalf("this needs %s: %v", what, err)
	}
	t.Skipf("skipped: this needs %s: %v", what, err)
}

func need(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	lacking(t, program, err)
	return path
}

// try runs a program and returns its standard output. It does not end with the test, so a cleanup can use it.
func try(env []string, stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stderr = append(os.Environ(), env...), strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out), err
}

func run(t *testing.T, args ...string) string {
	t.Helper()
	out, err := try(nil, "", args...)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(out)
}

// await is rig.Eventually for what is slow to happen and costly to check.
func await(t *testing.T, what string, check func() error) {
	t.Helper()
	if err := within(4*time.Minute, check); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// within repeats check until it passes or the time is up, and returns its last result.
func within(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(500 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
