package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/alecthomas/kong"
)

// Release is set by `make dist`.
var Release string

func version() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(Release, info.Main.Version)
}

type versionCmd struct{}

func (versionCmd) Run(command *kong.Context) error {
	_, err := fmt.Println(command.Model.Name, version(), runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH)
	return err
}
