package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/farhub-io/farhub/test/e2e/rig"
)

// bash runs a script in an empty directory, with both programs on the path.
func bash(t *testing.T, script string) string {
	t.Helper()
	rig.Binary(t, "hub")
	cmd := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "PATH="+filepath.Dir(rig.Binary(t, "dispatcher"))+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%s\n%v: %s", script, err, out)
	}
	return string(out)
}

// section returns the lines under a heading of a command's help.
func section(help, heading string) []string {
	_, rest, _ := strings.Cut(help, "\n"+heading+":\n")
	text, _, _ := strings.Cut(strings.TrimLeft(rest, "\n"), "\n\n")
	return slices.Collect(strings.Lines(text))
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	t.Parallel()
	// With --help a command line is parsed and not run, so the hosts that the examples name are never dialled.
	const parseOnly = `hub() { command hub "$@" --help >/dev/null; }; dispatcher() { command dispatcher "$@" --help >/dev/null; }
		kubectl() { :; }; age() { cat; }; TOKEN=token ID=id; touch cloudcore.yaml
`
	commands := []string{"hub", "dispatcher"}
	for _, program := range slices.Clone(commands) {
		for _, line := range section(bash(t, program+" --help"), "Commands") {
			path := program
			for word := range strings.FieldsSeq(regexp.MustCompile(`^  \w+( \w+)*`).FindString(line)) {
				if path += " " + word; !slices.Contains(commands, path) {
					commands = append(commands, path)
				}
			}
		}
	}
	if !slices.Contains(commands, "dispatcher token revoke") {
		t.Fatalf("found only %q", commands)
	}
	for _, command := range commands {
		examples := section(bash(t, command+" --help"), "Examples")
		if len(examples) == 0 {
			t.Errorf("%s has no examples", command)
		}
		bash(t, parseOnly+strings.Join(examples, ""))
	}
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	if out := bash(t, "hub version"); !regexp.MustCompile(`^hub \S+ go1\S+ \w+/\w+\n$`).MatchString(out) {
		t.Errorf("version: %q", out)
	}
	// This runs what bash would on a tab.
	out := bash(t, `source <(dispatcher completion -c bash)
		completer=$(complete -p dispatcher | sed -E "s/.* -C '(.*)'.*/\1/")
		COMP_LINE="dispatcher tok" $completer; COMP_LINE="dispatcher send edge-1 --wa" $completer`)
	if out != "token\n--wait\n" {
		t.Errorf("completions: %q", out)
	}
}
