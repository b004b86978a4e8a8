package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// maxRequest fits the largest body and the object around it.
	maxRequest = wire.MaxBody + 1<<20
	// maxCostly is for YAML and patches, which take up to costFactor times their size
	// in memory to parse.
	maxCostly  = 3 << 20
	costFactor = 50
	// maxNesting fits the deepest body and the object around it.
	maxNesting = 256

	// Requests over smallRequest share intakeBytes, and wait intakeWait for their part.
	smallRequest = 64 << 10
	intakeBytes  = 2 * maxRequest
	intakeWait   = 20 * time.Second

	// A request's body gets bodyGrace, and a second more for each minBodyRate bytes.
	bodyGrace   = 5 * time.Second
	minBodyRate = 128 << 10
)

type controlKey struct{}

// withControl wraps the whole server, because the library's response writers
// hide the connection's read deadline from the handlers inside.
func withControl(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			control := http.NewResponseController(w)
			// This also bounds a refused request, whose body net/http drains.
			_ = control.SetReadDeadline(time.Now().Add(bodyGrace)) // HTTP/1 and HTTP/2 both have it
			// A failed read cancels the context, on which the library would answer before
			// intake can say why. A write still has its own deadline, but a watch has none.
			ctx := r.Context()
			if r.Method != http.MethodGet {
				ctx = context.WithoutCancel(ctx)
			}
			r = r.WithContext(context.WithValue(ctx, controlKey{}, control))
		}
		next.ServeHTTP(w, r)
	})
}

// readPaced appends n bytes of a request's body to buf, and fails if they trickle.
func readPaced(buf *bytes.Buffer, r *http.Request, n int64) error {
	control := r.Context().Value(controlKey{}).(*http.ResponseController)
	for deadline := time.Now().Add(bodyGrace); n > 0; n -= minBodyRate {
		if err := control.SetReadDeadline(deadline); err != nil {
			return err
		}
		_, err := io.CopyN(buf, r.Body, min(n, minBodyRate))
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err != nil {
			return cmp.Or(control.SetReadDeadline(time.Time{}), err)
		}
		deadline = deadline.Add(time.Second)
	}
	return control.SetReadDeadline(time.Time{})
}

// intake reads the bodies of authorized requests, within a fixed budget of memory.
type intake struct {
	next   http.Handler
	codecs runtime.NegotiatedSerializer
	budget *semaphore.Weighted
}

func newIntake(next http.Handler, codecs runtime.NegotiatedSerializer) http.Handler {
	return intake{next, codecs, semaphore.NewWeighted(intakeBytes)}
}

func (in intake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength == 0 {
		in.next.ServeHTTP(w, r)
	} else if err := in.serve(w, r); err != nil {
		refuse(w, r, in.codecs, err)
	}
}

func (in intake) serve(w http.ResponseWriter, r *http.Request) error {
	limit, hint := int64(maxRequest), ""
	if r.Method == http.MethodPatch || strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "yaml") {
		limit, hint = maxCostly, " for YAML and patches; create or replace with JSON instead"
	}
	tooLarge := apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes%s", limit, hint))
	if r.ContentLength > limit {
		return tooLarge
	}
	var body bytes.Buffer
	err := readPaced(&body, r, smallRequest)
	if err == nil {
		weight := r.ContentLength
		if weight < 0 {
			weight = limit
		}
		share := weight * (maxRequest / limit)
		wait, cancel := context.WithTimeout(r.Context(), intakeWait)
		defer cancel()
		if in.budget.Acquire(wait, share) != nil {
			return apierrors.NewTooManyRequests("too many large requests at once", 1)
		}
		defer in.budget.Release(share)
		body.Grow(int(max(r.ContentLength, 0)))
		err = readPaced(&body, r, limit+1-smallRequest)
	}
	switch {
	case err == nil:
		return tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		slow := apierrors.NewBadRequest(fmt.Sprintf("the request's body came slower than %d KiB/s", minBodyRate>>10))
		slow.ErrStatus.Code = http.StatusRequestTimeout
		return slow
	case !errors.Is(err, io.EOF):
		return apierrors.NewBadRequest("the request's body was cut short: " + err.Error())
	}
	text, depth := bytes.TrimPrefix(body.Bytes(), []byte("\ufeff")), maxNesting
	if r.Method == http.MethodPatch { // the library copies a patch once for each level
		depth = min(depth, costFactor*maxCostly/max(len(text), 1))
	}
	if nestedBeyond(text, depth) {
		return apierrors.NewBadRequest(fmt.Sprintf("the request is nested more than %d deep, which is the limit at its size", depth))
	}
	r.Body = io.NopCloser(bytes.NewReader(text))
	in.next.ServeHTTP(w, r)
	return nil
}

// nestedBeyond accepts all that the library's parser does. What is not JSON it
// leaves for the library to judge.
func nestedBeyond(text []byte, depth int) bool {
	tokens := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for tokens.StackDepth() <= depth {
		if _, err := tokens.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
