package page

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/farhub-io/farhub/pkg/presence"
)

const maxRows = 100

// found is one page of a search.
type found struct {
	Total  int       `json:"total"`
	Offset int       `json:"offset"`
	Nodes  []nodeRow `json:"nodes"`
}

type nodeRow struct {
	Name    string    `json:"name"`
	Labels  string    `json:"labels"`
	Online  bool      `json:"online"`
	Hub     string    `json:"hub,omitempty"`
	Backlog int       `json:"backlog"`
	Stuck   int       `json:"stuck"`
	Oldest  time.Time `json:"oldest,omitzero"`
}

// search finds the nodes that have every word of q in their name, hub or labels.
func (p *Page) search(r *http.Request) (found, error) {
	objects, err := p.sources.Nodes.All(r.Context())
	if err != nil {
		return found{}, err
	}
	words, only := strings.Fields(strings.ToLower(r.FormValue("q"))), r.FormValue("only")
	rows, unknown := []nodeRow{}, &presence.Node{}
	for _, object := range objects {
		n := cmp.Or(p.sources.Presence.Node(object.Name), unknown)
		row := nodeRow{Name: object.Name, Online: n.Online, Backlog: n.Backlog.Pending, Stuck: stuck(n), Oldest: n.Backlog.Oldest}
		if !row.is(only) {
			continue
		}
		if row.Labels = labels.Set(object.Labels).String(); n.Online {
			row.Hub = n.Session.Hub
		}
		text := strings.ToLower(row.Name + " " + row.Hub + " " + row.Labels)
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			rows = append(rows, row)
		}
	}
	limit := min(max(number(r, "limit"), 1), maxRows)
	offset := max(0, min(number(r, "offset"), (len(rows)-1)/limit*limit))
	return found{len(rows), offset, rows[offset:min(offset+limit, len(rows))]}, nil
}

func (row nodeRow) is(state string) bool {
	switch state {
	case "online":
		return row.Online
	case "offline":
		return !row.Online
	case "backlogged":
		return row.Backlog > 0
	case "stuck":
		return row.Stuck > 0
	}
	return true
}

// number is 0 for a parameter that is missing or is not a number.
func number(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.FormValue(name))
	return n
}
