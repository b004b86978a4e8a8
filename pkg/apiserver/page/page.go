// Package page serves a live view of the fleet: a few embedded files and the
// data that they ask for. It shows no bodies and changes nothing. The caller
// authenticates its requests.
package page

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/presence"
	"github.com/farhub-io/farhub/pkg/watch"
)

// Prefix starts the path of everything that a Page serves.
const Prefix = "/ui/"

//go:embed assets
var assets embed.FS

// Sources are what a Page shows.
type Sources struct {
	Presence *presence.Tracker
	Nodes    store.Table[*v1.EdgeNode]
	Rollouts store.Table[*v1.Rollout]
	Queue    func(ctx context.Context, node string) (*v1.Queue, error)
}

// Page is an http.Handler. Its charts move only while Run does.
type Page struct {
	http.ServeMux
	sources Sources

	mu      sync.Mutex // held to send, so that a viewer's history has no gap
	history []*sample
	samples *watch.Broadcaster[*sample]
}

// New returns a Page.
func New(sources Sources) *Page {
	p := &Page{sources: sources, samples: watch.New[*sample](8, watch.EndIfFull)}
	p.HandleFunc("GET "+Prefix+"{$}", serveAsset)
	p.HandleFunc("GET "+Prefix+"{file}", serveAsset)
	p.HandleFunc("GET "+Prefix+"events", p.serveEvents)
	p.HandleFunc("GET "+Prefix+"nodes", serveJSON(p.search))
	p.HandleFunc("GET "+Prefix+"queue", serveJSON(func(r *http.Request) (*v1.Queue, error) {
		return sources.Queue(r.Context(), r.FormValue("node"))
	}))
	return p
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
	http.ServeFileFS(w, r, assets, path.Join("assets", r.PathValue("file")))
}

func serveJSON[T any](get func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		value, err := get(r)
		if err != nil {
			http.Error(w, err.Error(), int(responsewriters.ErrorToAPIStatus(err).Code))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the viewer has gone
	}
}

// serveEvents streams the last two minutes of samples and then each new one.
func (p *Page) serveEvents(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	samples := p.samples.Watch(p.history...)
	p.mu.Unlock()
	// The browser comes back by itself, and is then authenticated anew.
	ctx, cancel := context.WithTimeout(r.Context(), 30*time.Minute)
	defer cancel()
	w.Header().Set("Content-Type", "text/event-stream")
	for s, err := range samples.All(ctx) {
		if err != nil {
			return
		}
		data, err := json.Marshal(s)
		if err != nil {
			return
		}
		if _, err := fmt.Fprintf(w, "data: %s\n\n", data); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
	}
}
