//go:build linux

package faults

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

const diskSize = "size=1g"

// ownDisk gives a stopped server a file system that can be made full.
func ownDisk(t *testing.T, s *rig.Server) {
	needs(t, "to mount a tmpfs", syscall.Mount("farhub-test", s.Dir, "tmpfs", 0, diskSize))
	t.Cleanup(func() {
		s.Kill()
		must(t, syscall.Unmount(s.Dir, 0))
	})
}

// fillDisk shrinks the file system to what is in use.
func fillDisk(s *rig.Server) (err error) {
	for range 100 { // it is refused if the server has written more meanwhile
		var fs syscall.Statfs_t
		if err = syscall.Statfs(s.Dir, &fs); err == nil {
			err = syscall.Mount("", s.Dir, "", syscall.MS_REMOUNT, fmt.Sprint("nr_blocks=", fs.Blocks-fs.Bfree))
		}
		if !errors.Is(err, syscall.EINVAL) {
			break
		}
	}
	return err
}

func growDisk(s *rig.Server) error { return syscall.Mount("", s.Dir, "", syscall.MS_REMOUNT, diskSize) }

// skewed copies a Go program to dir so that its wall clock is off by skew. Go reads the clock without libc, and time
// namespaces move only the monotonic one, so this changes the constant by which time.Now converts from the Unix epoch.
func skewed(path, dir string, skew time.Duration) (string, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", err
	}
	text := file.Section(".text")
	symbols, err := file.Symbols()
	if err != nil {
		return "", err
	}
	now := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "time.Now" })]
	code := program[now.Value-text.Addr+text.Offset:][:now.Size]
	epoch := -time.Date(1885, 1, 1, 0, 0, 0, 0, time.UTC).Unix()
	constant := binary.LittleEndian.AppendUint32(nil, uint32(epoch))
	if bytes.Count(code, constant) != 1 {
		return "", errors.New("time.Now is not compiled as it is on amd64")
	}
	binary.LittleEndian.PutUint32(code[bytes.Index(code, constant):], uint32(epoch+int64(skew/time.Second)))
	// A child that another goroutine forks would hold the file open for writing, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	path = filepath.Join(dir, filepath.Base(path))
	return path, os.WriteFile(path, program, 0o700)
}
