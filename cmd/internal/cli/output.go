package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// Output is the flag of a command that lists things.
type Output struct {
	Output string `short:"o" default:"table" enum:"table,json" help:"One of table and json."`
}

// JSON reports whether the user asked for JSON.
func (o Output) JSON() bool { return o.Output == "json" }

// Print writes v as JSON if the user asked for that, and otherwise has table write it, row by row.
func (o Output) Print(v any, table func(row func(cells ...any))) error {
	if o.JSON() {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(v)
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	table(func(cells ...any) {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			if texts[i] = Plain(fmt.Sprint(cell)); texts[i] == "" {
				texts[i] = "-"
			}
		}
		_, _ = fmt.Fprintln(w, strings.Join(texts, "\t")) // Flush reports a failure
	})
	return w.Flush()
}

// Plain quotes text that a terminal would take for anything else.
func Plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

// Age is the time since t, roughly. It is empty for the zero time.
func Age(t time.Time) string {
	switch d := time.Since(t).Abs(); {
	case t.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	}
}
