package kubetest

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// Tool returns the path of a program pinned in test/tools, building it if need
// be: etcd, kube-apiserver, kube-controller-manager or kubectl.
func Tool(ctx context.Context, name string) (string, error) {
	if name == "etcd" {
		name = "go.etcd.io/etcd/server/v3"
	}
	_, file, _, _ := runtime.Caller(0)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", "-C", filepath.Join(filepath.Dir(file), "..", "..", "tools"), "tool", "-n", name)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("building %s: %w: %s", name, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
