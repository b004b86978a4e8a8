// Command stack does the chores of the compose file, in an image that has no shell.
package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/alecthomas/kong"
	"github.com/google/renameio/v2"
)

type probeCmd struct {
	URL string `arg:""`
}

func (c *probeCmd) Run() error {
	response, err := (&http.Client{Timeout: 4 * time.Second}).Get(c.URL)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", c.URL, response.Status)
	}
	return nil
}

type saveCmd struct {
	File    string   `arg:""`
	Command []string `arg:"" passthrough:""`
}

func (c *saveCmd) Run() error {
	cmd := exec.Command(c.Command[0], c.Command[1:]...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return err
	}
	return renameio.WriteFile(c.File, out, 0o600)
}

func main() {
	var root struct {
		Credentials credentialsCmd `cmd:"" help:"Make the certificates for NATS, unless they exist."`
		Probe       probeCmd       `cmd:"" help:"Fail unless a URL answers 200."`
		Save        saveCmd        `cmd:"" help:"Keep a command's output in an owner-only file."`
	}
	command := kong.Parse(&root)
	command.FatalIfErrorf(command.Run())
}
