// Package cli holds what the hub and dispatcher commands share: parsing, reaching the store, output and the
// operations listener.
package cli

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	completion "github.com/jotaen/kong-completion"
)

// Common is embedded in each program's root.
type Common struct {
	Store     Store      `embed:"" group:"Store"`
	LogLevel  slog.Level `default:"info" help:"One of debug, info, warn and error." group:"Log"`
	LogFormat string     `default:"text" enum:"text,json" help:"One of text and json." group:"Log"`

	Version    versionCmd            `cmd:"" help:"Print the version."`
	Completion completion.Completion `cmd:"" help:"Print how to set up shell completion."`
}

// Main parses the command line into root, which embeds common, and runs the command. A command's Run method may take
// a context.Context, which a signal ends, a *Store and a *slog.Logger.
func Main(name, description string, root any, common *Common, options ...kong.Option) {
	parser := kong.Must(root, append([]kong.Option{
		kong.Name(name), kong.Description(description), kong.DefaultEnvars("FARHUB"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true}),
	}, options...)...)
	// These two are shared, so their Help methods could not know the program's name.
	for _, command := range parser.Model.Children {
		switch command.Name {
		case "version":
			command.Detail = Examples(name + " version")
		case "completion":
			command.Detail = Examples(name+" completion bash", "source <("+name+" completion -c bash)")
		}
	}
	completion.Register(parser)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	parser.FatalIfErrorf(err)

	handler := slog.Handler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: common.LogLevel}))
	if common.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: common.LogLevel})
	}
	common.Store.Log = slog.New(handler)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	command.BindTo(ctx, (*context.Context)(nil))
	if err := command.Run(&common.Store, common.Store.Log); err != nil {
		parser.Fatalf("%s", err)
	}
}

// Examples formats command lines for the end of a Help method's text.
func Examples(lines ...string) string { return "\n\nExamples:\n\n    " + strings.Join(lines, "\n    ") }
