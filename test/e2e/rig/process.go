package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Process is a program that can be stopped and started again with the same arguments.
type Process struct {
	Path string
	Args []string
	// Ready, if set, is a URL that answers 200 once the program is up.
	Ready string

	t      testing.TB
	log    string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a program until the test ends.
func Start(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	p := &Process{Path: path, Args: args, t: t, log: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			log := p.Log()
			t.Logf("%s %v:\n%s", filepath.Base(path), p.Args, log[max(0, len(log)-3000):])
		}
	})
	p.Start()
	return p
}

// Start runs the program again, without waiting for it to be ready.
func (p *Process) Start() {
	p.t.Helper()
	log, err := os.OpenFile(p.log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	cmd, exited := exec.Command(p.Path, p.Args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, dieWithParent()
	if err := cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.cmd, p.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
}

// WaitReady waits for the Ready URL.
func (p *Process) WaitReady() {
	p.t.Helper()
	p.WaitUntil(Patience, func() error {
		_, err := Get(p.Ready)
		return err
	})
}

// WaitUntil waits until ready returns nil. It fails at once if the program exits.
func (p *Process) WaitUntil(limit time.Duration, ready func() error) {
	p.t.Helper()
	name := filepath.Base(p.Path)
	poll(p.t, limit, name+" is not ready", func() error {
		if !p.Running() {
			p.t.Fatalf("%s has exited", name)
		}
		return ready()
	})
}

// PID is the current run's.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the program has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// Signal does nothing if the program has exited.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal)
	}
}

// Wait returns the exit code, which is -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s does not exit", filepath.Base(p.Path))
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9, and waits.
func (p *Process) Kill() {
	if p.Running() {
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Stop is SIGTERM, and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Log is everything that each run has written.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}
