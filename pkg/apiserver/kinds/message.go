package kinds

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/fleet"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/dispatch"
	"github.com/farhub-io/farhub/pkg/mailbox"
	"github.com/farhub-io/farhub/pkg/wire"
)

const (
	// keptBody is the largest body that a Message keeps, since every dispatcher
	// holds every object in memory.
	keptBody        = 64 << 10
	finishedSeconds = 3600
	maxBatch        = 10_000
)

func (k *Kinds) addMessages(r *registry.Registry) {
	type message = *v1.Message
	k.Messages = registry.Add(r, registry.Kind[message]{
		ShortNames: []string{"msg"},
		Columns: []registry.Column[message]{
			{Name: "Node", Cell: func(m message) string { return m.Spec.Node }},
			{Name: "Resource", Cell: func(m message) string { return m.Spec.Resource }},
			{Name: "Phase", Cell: func(m message) string { return m.Status.Phase }},
			{Name: "Seq", Wide: true, Cell: func(m message) string { return count(m.Status.Seq) }},
		},
		Fields: map[string]func(message) string{
			"spec.node":    func(m message) string { return m.Spec.Node },
			"status.phase": func(m message) string { return m.Status.Phase },
		},
		TTL: func(m message) uint64 {
			if fleet.Finished(m) {
				return finishedSeconds
			}
			return 0
		},
		Prepare: func(m, old message) {
			if old.Status.BodyDigest != "" && old.Status.BodyDigest == digest(m.Spec.Body) {
				m.Spec.Body = nil
			}
			keepBody(&m.Spec.Payload, &old.Spec.Payload)
		},
		Validate: func(m, old message) field.ErrorList {
			if old != nil {
				return unchanged(field.NewPath("spec"), m.Spec, old.Spec, "it has been sent, so create another Message")
			}
			return append(checkName(m), checkMessage(field.NewPath("spec"), &m.Spec)...)
		},
		Create: k.createMessage,
		Redact: func(m message) { m.Spec.Body, m.Status.BodyDigest = nil, "" },
	})
	r.Resources["messagebatches"] = registry.Request("messagebatch", k.sendBatch)
}

func isState(p *v1.Payload) bool { return p.Version != "" || p.Operation == wire.OpDelete }

func digest(body *v1.JSON) string { return fmt.Sprintf("%x", sha256.Sum256(body.Bytes())) }

func checkMessage(path *field.Path, spec *v1.MessageSpec) field.ErrorList {
	errs := slices.Concat(checkNode(path.Child("node"), spec.Node), checkPayload(path, &spec.Payload),
		checkRange(path.Child("ttlSeconds"), spec.TTLSeconds, math.MaxInt32))
	if spec.TTLSeconds > 0 && isState(&spec.Payload) {
		errs = append(errs, field.Forbidden(path.Child("ttlSeconds"), "a version or a delete makes this state, which does not expire"))
	}
	return errs
}

// envelope takes a payload that has been checked.
func envelope(p *v1.Payload) (*wire.Envelope, error) {
	m := dispatch.Message{Resource: p.Resource, Body: p.Body.Bytes(), ID: p.ID, Source: p.Source, Group: p.Group, Operation: p.Operation}
	if isState(p) {
		m.Key = p.Resource
		m.Version, _ = strconv.ParseUint(p.Version, 10, 64) // 0 for none
	}
	e, err := m.Envelope()
	if err == nil && p.Timestamp != 0 {
		e.Header.Timestamp = p.Timestamp
	}
	return e, err
}

type sent struct {
	dispatch.Receipt
	err error
}

// send queues messages in order, and waits until each is stored or refused.
func (k *Kinds) send(ctx context.Context, specs ...v1.MessageSpec) []sent {
	results := make([]sent, len(specs))
	var wg sync.WaitGroup
	for i, spec := range specs {
		e, err := envelope(&spec.Payload)
		if results[i].err = err; err != nil {
			continue
		}
		wg.Add(1)
		item := &mailbox.Item{Envelope: e, TTL: time.Duration(spec.TTLSeconds) * time.Second}
		k.client.Store().Send(ctx, spec.Node, item, func(r dispatch.Receipt, err error) {
			results[i] = sent{r, err}
			wg.Done()
		})
	}
	wg.Wait()
	return results
}

// createMessage takes the name first, so that of any number of creates under one
// name only one sends.
func (k *Kinds) createMessage(ctx context.Context, table store.Table[*v1.Message], m *v1.Message) (*v1.Message, error) {
	stored := *m
	if len(m.Spec.Body.Bytes()) > keptBody {
		stored.Spec.Body, stored.Status.BodyDigest = nil, digest(m.Spec.Body)
	}
	fleet.SetOutcome(&stored, dispatch.Pending)
	if err := table.Admit(ctx, &stored); err != nil {
		return nil, err
	}
	result := k.send(ctx, m.Spec)[0]
	if result.err != nil {
		_ = table.Remove(ctx, &stored) // if it stays, it ends as Unknown
		return nil, refusal(result.err)
	}
	stamp := func(m *v1.Message) { m.Status.Seq, m.Status.StoreGeneration = int64(result.Seq), result.Generation }
	if updated, err := table.Edit(ctx, &stored, stamp); err == nil {
		return updated, nil
	}
	// The message is queued, and an error would have the caller send it again.
	warning.AddWarning(ctx, "", "the message was queued, but its outcome will not be tracked")
	stamp(&stored)
	return &stored, nil
}

// sendBatch sends nothing unless every message is well formed.
func (k *Kinds) sendBatch(ctx context.Context, _ string, batch *v1.MessageBatch, dryRun bool) (runtime.Object, error) {
	const reported = 20
	path := field.NewPath("messages")
	var errs field.ErrorList
	if len(batch.Messages) > maxBatch {
		errs = append(errs, field.TooMany(path, len(batch.Messages), maxBatch))
	} else {
		for i := 0; i < len(batch.Messages) && len(errs) < reported; i++ {
			errs = append(errs, checkMessage(path.Index(i), &batch.Messages[i])...)
		}
	}
	response := &v1.MessageBatch{}
	if err := invalid("MessageBatch", "nothing was sent", errs); err != nil || dryRun {
		return response, err
	}
	status := &response.Status
	for i, result := range k.send(ctx, batch.Messages...) {
		if result.err == nil {
			status.Accepted++
			status.Results = append(status.Results, v1.SendResult{Seq: int64(result.Seq)})
			continue
		}
		status.Results = append(status.Results, v1.SendResult{Error: result.err.Error()})
		if status.Refused++; status.Refused <= reported { // kubectl prints warnings, and not the status
			warning.AddWarning(ctx, "", fmt.Sprintf("%s was refused: %v", path.Index(i), result.err))
		}
	}
	return response, nil
}
