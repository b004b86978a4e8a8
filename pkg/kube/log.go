package kube

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

// A sparseLog is for one kind of warning that edges can cause, since they must not be able to flood the log.
type sparseLog struct {
	log  *slog.Logger
	some rate.Sometimes
}

func newSparseLog(log *slog.Logger) *sparseLog {
	return &sparseLog{log: log, some: rate.Sometimes{First: 20, Interval: time.Second}}
}

func (l *sparseLog) warn(message string, args ...any) {
	l.some.Do(func() { l.log.Warn(message, args...) })
}

// warningLog takes the API server's warnings, of which client-go would log every one. A kubelet that is newer than
// the server draws one with each field that the server does not know.
type warningLog struct{ *sparseLog }

// HandleWarningHeaderWithContext implements rest.WarningHandlerWithContext.
func (l warningLog) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	l.warn("the API server warns", "warning", text)
}

// outageLog reports an API server that gives no answer. A reflector retries a watch that is refused or times out
// without a word.
type outageLog struct {
	next http.RoundTripper
	*sparseLog
}

// RoundTrip implements http.RoundTripper.
func (l outageLog) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(r)
	if err != nil && r.Context().Err() == nil {
		l.warn("cannot reach the API server", "host", r.URL.Host, "error", err)
	}
	return response, err
}
