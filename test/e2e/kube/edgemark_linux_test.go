package kube

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// sandbox prepares new mount, network and PID namespaces and runs edgemark in
// them. edgemark writes to fixed paths and takes its address from the default
// route, so it gets a root of its own and a route that leads nowhere.
const sandbox = `set -e
root=$1 program=$2; shift 2
mount --make-rprivate /
cd "$root"
mkdir -p proc sys dev etc tmp run var/lib var/log
touch edgemark dev/null dev/urandom dev/kmsg
mount --bind -o ro "$program" edgemark
mount --bind /dev/null dev/null
mount --bind /dev/urandom dev/urandom
mount -t proc -o ro proc proc
mount --bind -o ro /sys sys
ip link set lo up
ip link add eth0 type veth peer name end0
ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
ip link set end0 up
ip route add default dev eth0
for dir in /lib /lib64 /usr/lib; do
	if [ -d $dir ]; then mkdir -p .$dir; mount --bind -o ro $dir .$dir; fi
done
echo ready
read -r go
exec chroot . /edgemark "$@" 1>&2`

// edgemark is KubeEdge's hollow node. All that it can reach is two ports on its
// own loopback, which stand for the address of the cloud side.
type edgemark struct {
	root, log string

	mu        sync.Mutex
	ws, enrol []string // backends, in order of preference
}

func startEdgemark(t *testing.T, program, name, token string, enrol, ws []string) *edgemark {
	t.Helper()
	e := &edgemark{root: t.TempDir(), log: filepath.Join(t.TempDir(), "edgemark.log"), enrol: enrol, ws: ws}
	check(t, os.Mkdir(filepath.Join(e.root, "etc"), 0o755))
	check(t, os.WriteFile(filepath.Join(e.root, "etc", "hosts"), []byte("127.0.0.1 localhost\n192.0.2.2 "+name+"\n"), 0o600))
	check(t, os.WriteFile(filepath.Join(e.root, "etc", "resolv.conf"), nil, 0o600))

	cmd := exec.CommandContext(t.Context(), "sh", "-c", sandbox, "sh", e.root, program,
		"--name", name, "--token", token, "--http-server", "https://127.0.0.1:10002", "--websocket-server", "127.0.0.1:10000")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Pdeathsig: unix.SIGKILL,
	}
	log := must(os.Create(e.log))(t)
	defer func() { _ = log.Close() }()
	cmd.Stderr = log
	in, out := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	check(t, cmd.Start())
	exited := make(chan struct{})
	t.Cleanup(func() {
		if <-exited; t.Failed() {
			log := e.Log()
			t.Logf("edgemark:\n%s", log[max(0, len(log)-8000):])
		}
	})
	_, err := bufio.NewReader(out).ReadString('\n')
	go func() {
		defer close(exited)
		if err := cmd.Wait(); t.Context().Err() == nil {
			t.Errorf("edgemark ended by itself: %v", err)
		}
	}()
	check(t, err)
	e.forward(t, must(listenIn(cmd.Process.Pid, 10000))(t), &e.ws)
	e.forward(t, must(listenIn(cmd.Process.Pid, 10002))(t), &e.enrol)
	must(io.WriteString(in, "go\n"))(t)
	return e
}

func (e *edgemark) Log() string {
	data, _ := os.ReadFile(e.log)
	return string(data)
}

func (e *edgemark) addStaticPod(t *testing.T, namespace string) {
	check(t, os.WriteFile(filepath.Join(e.root, "etc/kubeedge/manifests/static.yaml"), fmt.Appendf(nil, `
apiVersion: v1
kind: Pod
metadata: {name: static, namespace: %s}
spec: {hostNetwork: true, containers: [{name: app, image: "app.invalid/app:1"}]}`, namespace), 0o600))
}

// point changes what is behind the address that the edge dials.
func (e *edgemark) point(enrol, ws []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.enrol, e.ws = enrol, ws
}

// volumeFile reads a file that the kubelet has put in a pod's volume.
func (e *edgemark) volumeFile(podUID, volume, name string) string {
	paths, _ := filepath.Glob(filepath.Join(e.root, "var/lib/*/pods", podUID, "volumes/*", volume, name))
	if len(paths) != 1 {
		return ""
	}
	data, _ := os.ReadFile(paths[0])
	return string(data)
}

// listenIn listens on the loopback of another process's network namespace.
func listenIn(pid, port int) (l *net.TCPListener, err error) {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	defer func() { _ = ns.Close() }()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer func() { _ = own.Close() }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	l, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // The thread must not serve other goroutines.
	}
	return l, err
}

// forward is a TCP balancer that picks the first backend that accepts.
func (e *edgemark) forward(t *testing.T, l net.Listener, backends *[]string) {
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			front, err := l.Accept()
			if err != nil {
				return
			}
			e.mu.Lock()
			addresses := *backends
			e.mu.Unlock()
			go func() {
				defer func() { _ = front.Close() }()
				for _, address := range addresses {
					if back, err := new(net.Dialer).DialContext(t.Context(), "tcp", address); err == nil {
						go func() { _, _ = io.Copy(back, front); _ = back.Close() }()
						_, _ = io.Copy(front, back)
						return
					}
				}
			}()
		}
	}()
}
