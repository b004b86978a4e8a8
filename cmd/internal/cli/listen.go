package cli

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// Listen opens the TCP address that a flag gave.
func Listen(flag, addr string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	return listener, ListenError(flag, err)
}

// ListenError says which flag to change.
func ListenError(flag string, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; stop what is using it, or choose another with %s", err, flag)
	} else if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
