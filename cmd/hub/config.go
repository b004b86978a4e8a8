package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"

	"github.com/farhub-io/farhub/cmd/internal/cli"
)

// setting is a value in a YAML file. A list has its items separated by commas.
type setting struct {
	text string
	line int
}

// settings are flags' values by normal name. The command line and the environment come before them.
type settings map[string]setting

// normal lets a key be written as node-limit, node_limit or nodeLimit.
func normal(key string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(key))
}

// loadConfig reads --config.
func (c *serveCmd) loadConfig(r io.Reader) (kong.Resolver, error) {
	text, err := cli.ReadText(r)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return &configFile{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	} else if document.Content[0].Kind != yaml.MappingNode && document.Content[0].Tag != "!!null" {
		return nil, errors.New("--config: the file must be lines of `key: value`")
	} else if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		return nil, errors.New("--config: the file must hold one document, and there is more after a `---`")
	}
	file := &configFile{names: map[string]string{}, values: settings{}}
	if err := file.flatten("", document.Content[0]); err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	if _, ok := file.values["kind"]; !ok && !file.values.hasSection("modules.") {
		return file, nil
	}
	if c.unused, err = file.fromCloudcore(); err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	return file, nil
}

type configFile struct {
	values settings
	names  map[string]string // each key as it was written
}

func (f *configFile) flatten(prefix string, mapping *yaml.Node) error {
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := prefix+pair[0].Value, pair[1]
		if value.Alias != nil && value.Alias.Kind != yaml.MappingNode {
			value = value.Alias
		}
		if earlier, ok := f.values[normal(name)]; ok {
			return fmt.Errorf("line %d: %q is also set on line %d", pair[0].Line, name, earlier.line)
		} else if value.Kind == yaml.MappingNode {
			if err := f.flatten(name+".", value); err != nil {
				return err
			}
			continue
		}
		items := []string{value.Value}
		if value.Kind == yaml.SequenceNode || value.Tag == "!!null" {
			items = nil
			for _, item := range value.Content {
				items = append(items, item.Value)
			}
		}
		f.values[normal(name)], f.names[normal(name)] = setting{strings.Join(items, ","), pair[0].Line}, name
	}
	return nil
}

// Validate names the first key that is no flag of `hub serve`.
func (f *configFile) Validate(app *kong.Application) error {
	unknown := maps.Clone(f.values)
	for _, command := range app.Children {
		for _, flag := range slices.Concat(command.Flags, app.Flags) {
			if command.Name == "serve" && flag.Name != "config" && flag.Name != "help" {
				delete(unknown, normal(flag.Name))
			}
		}
	}
	if keys := unknown.inOrder(); len(keys) > 0 {
		return fmt.Errorf("--config: line %d: unknown key %q; the keys are the flags in `hub serve --help`", unknown[keys[0]].line, f.names[keys[0]])
	}
	return nil
}

func (s settings) hasSection(prefix string) bool {
	return slices.ContainsFunc(s.inOrder(), func(key string) bool { return strings.HasPrefix(key, prefix) })
}

func (s settings) inOrder() []string {
	return slices.SortedFunc(maps.Keys(s), func(a, b string) int { return s[a].line - s[b].line })
}

func (f *configFile) Resolve(_ *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	value, ok := f.values[normal(flag.Name)]
	if !ok || slices.ContainsFunc(flag.Envs, func(name string) bool { _, set := os.LookupEnv(name); return set }) {
		return nil, nil
	}
	return value.text, nil
}
