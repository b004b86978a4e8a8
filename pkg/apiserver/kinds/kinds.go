// Package kinds says what is particular to each kind of the API: its columns,
// its validation, and what creating, deleting or posting one does to the fleet.
package kinds

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/farhub-io/farhub/pkg/apis"
	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/presence"
)

// Kinds is the stored kinds, for the server's controllers.
type Kinds struct {
	Nodes    store.Table[*v1.EdgeNode]
	Messages store.Table[*v1.Message]
	Rollouts store.Table[*v1.Rollout]
	Tokens   store.Table[*v1.JoinToken]
	Hubs     store.Table[*v1.Hub]

	client  *dispatch.Client
	tracker *presence.Tracker
}

// Register adds every resource to r.
func Register(r *registry.Registry, client *dispatch.Client, tracker *presence.Tracker) *Kinds {
	k := &Kinds{client: client, tracker: tracker}
	k.addNodes(r)
	k.addMessages(r)
	k.addRollouts(r)
	k.addTokens(r)
	k.addHubs(r)
	return k
}

// refusal gives an error of the fleet's its HTTP status, and a reason to match on.
// None has a Retry-After, on which client-go would repeat a call by itself.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	status := metav1.Status{
		Status: metav1.StatusFailure, Message: err.Error(), Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError,
	}
	if _, ok := errors.AsType[*dispatch.EdgeError](err); ok {
		status.Code, status.Reason = http.StatusBadGateway, "EdgeError"
	}
	for _, known := range []struct {
		err    error
		code   int32
		reason metav1.StatusReason
	}{
		{dispatch.ErrInvalid, http.StatusBadRequest, metav1.StatusReasonBadRequest},
		{dispatch.ErrTooLarge, http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge},
		{dispatch.ErrNotFound, http.StatusNotFound, metav1.StatusReasonNotFound},
		{dispatch.ErrStale, http.StatusConflict, "StaleVersion"},
		{dispatch.ErrQueueFull, http.StatusTooManyRequests, "QueueFull"},
		{dispatch.ErrStoreFull, http.StatusInsufficientStorage, store.ReasonFull},
		{dispatch.ErrOffline, http.StatusConflict, "NodeOffline"},
		{dispatch.ErrBusy, http.StatusTooManyRequests, "NodeBusy"},
		{dispatch.ErrHubLost, http.StatusBadGateway, "HubLost"},
		{dispatch.ErrTimeout, http.StatusGatewayTimeout, metav1.StatusReasonTimeout},
		{dispatch.ErrUnavailable, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable},
	} {
		if errors.Is(err, known.err) {
			status.Code, status.Reason = known.code, known.reason
			break
		}
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// invalid returns the error for a posted object that is not stored, or nil.
func invalid(kind, name string, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(schema.GroupKind{Group: apis.Group, Kind: kind}, name, errs)
}

// done is the response to an action.
func done(message string, err error) (runtime.Object, error) {
	return &metav1.Status{Status: metav1.StatusSuccess, Message: message}, refusal(err)
}

func count[N int32 | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func since(t *metav1.Time) string {
	if t == nil {
		return ""
	}
	return duration.HumanDuration(time.Since(t.Time))
}

func until(t *metav1.Time) string {
	if t == nil {
		return ""
	} else if time.Now().After(t.Time) {
		return "expired"
	}
	return duration.HumanDuration(time.Until(t.Time))
}
