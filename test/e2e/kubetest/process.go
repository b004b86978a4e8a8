package kubetest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"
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

type process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func (c *Cluster) run(ctx context.Context, name string, args ...string) (*process, error) {
	path, err := Tool(ctx, name)
	if err != nil {
		return nil, err
	}
	p := &process{cmd: exec.Command(path, args...), log: c.path(name + ".log"), done: make(chan struct{})} // It outlives ctx; Close ends it.
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, dieWithParent()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	c.processes = append(c.processes, p)
	return p, nil
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// await polls ready until it succeeds, the process ends or three minutes pass.
func (p *process) await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-p.done:
		case <-ctx.Done():
		}
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("not ready: %w; %s ends:\n%s", err, p.log, log[max(0, len(log)-4096):])
	}
}

func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }() // Held until all are chosen, so that they differ.
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
