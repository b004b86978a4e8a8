package v1alpha1

import (
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
)

// AddConversions registers the conversions to and from the internal form.
func AddConversions(s *runtime.Scheme) error {
	return errors.Join(
		add(s, messageIn), add(s, messageOut), add(s, rolloutIn), add(s, rolloutOut),
		add(s, func(in *MessageList) (v1.MessageList, error) {
			items, err := each(in.Items, messageIn)
			return v1.MessageList{ListMeta: in.ListMeta, Items: items}, err
		}),
		add(s, func(in *v1.MessageList) (MessageList, error) {
			items, err := each(in.Items, messageOut)
			return MessageList{ListMeta: in.ListMeta, Items: items}, err
		}),
		add(s, func(in *RolloutList) (v1.RolloutList, error) {
			items, err := each(in.Items, rolloutIn)
			return v1.RolloutList{ListMeta: in.ListMeta, Items: items}, err
		}),
		add(s, func(in *v1.RolloutList) (RolloutList, error) {
			items, err := each(in.Items, rolloutOut)
			return RolloutList{ListMeta: in.ListMeta, Items: items}, err
		}),
		add(s, func(in *MessageBatch) (v1.MessageBatch, error) {
			specs, err := each(in.Messages, specIn)
			return v1.MessageBatch{Messages: specs, Status: in.Status}, err
		}),
		add(s, func(in *v1.MessageBatch) (MessageBatch, error) {
			specs, err := each(in.Messages, specOut)
			return MessageBatch{Messages: specs, Status: in.Status}, err
		}),
	)
}

func add[A, B any](s *runtime.Scheme, convert func(*A) (B, error)) error {
	return s.AddConversionFunc((*A)(nil), (*B)(nil), func(a, b any, _ conversion.Scope) (err error) {
		*b.(*B), err = convert(a.(*A))
		return err
	})
}

func each[A, B any](in []A, convert func(*A) (B, error)) (out []B, err error) {
	if in != nil {
		out = make([]B, len(in))
	}
	for i := range in {
		if out[i], err = convert(&in[i]); err != nil {
			return nil, err
		}
	}
	return out, nil
}

func messageIn(in *Message) (v1.Message, error) {
	spec, err := specIn(&in.Spec)
	return v1.Message{ObjectMeta: in.ObjectMeta, Spec: spec, Status: in.Status}, err
}

func messageOut(in *v1.Message) (Message, error) {
	spec, err := specOut(&in.Spec)
	return Message{ObjectMeta: in.ObjectMeta, Spec: spec, Status: in.Status}, err
}

// specIn leaves the node empty, for validation to report, if the resource names none.
func specIn(in *MessageSpec) (v1.MessageSpec, error) {
	payload, err := in.Envelope.payload()
	out := v1.MessageSpec{Payload: payload, TTLSeconds: in.TTLSeconds}
	if parts := strings.SplitN(payload.Resource, "/", 3); len(parts) == 3 && parts[0] == "node" && parts[1] != "" {
		out.Node, out.Resource = parts[1], parts[2]
	}
	return out, err
}

func specOut(in *v1.MessageSpec) (MessageSpec, error) {
	out := MessageSpec{Envelope: envelope(in.Payload), TTLSeconds: in.TTLSeconds}
	if in.Node != "" {
		out.Envelope.Route.Resource = "node/" + in.Node + "/" + in.Resource
	}
	return out, nil
}

func rolloutIn(in *Rollout) (v1.Rollout, error) {
	payload, err := in.Spec.Envelope.payload()
	spec := v1.RolloutSpec{RolloutPlan: in.Spec.RolloutPlan, Payload: payload}
	return v1.Rollout{ObjectMeta: in.ObjectMeta, Spec: spec, Status: in.Status}, err
}

func rolloutOut(in *v1.Rollout) (Rollout, error) {
	spec := RolloutSpec{RolloutPlan: in.Spec.RolloutPlan, Envelope: envelope(in.Spec.Payload)}
	return Rollout{ObjectMeta: in.ObjectMeta, Spec: spec, Status: in.Status}, nil
}

func (e Envelope) payload() (v1.Payload, error) {
	if e.Header.Sync || e.Header.ParentID != "" {
		return v1.Payload{}, errors.New("an envelope with header.sync or header.parent_msg_id is a call or a reply, " +
			"and cannot be stored; post to edgenodes/NAME/call")
	}
	return v1.Payload{
		ID: e.Header.ID, Timestamp: e.Header.Timestamp, Version: e.Header.ResourceVersion,
		Source: e.Route.Source, Group: e.Route.Group, Operation: e.Route.Operation, Resource: e.Route.Resource,
		Body: e.Content,
	}, nil
}

func envelope(p v1.Payload) Envelope {
	return Envelope{
		Header:  Header{ID: p.ID, Timestamp: p.Timestamp, ResourceVersion: p.Version},
		Route:   Route{Source: p.Source, Group: p.Group, Operation: p.Operation, Resource: p.Resource},
		Content: p.Body,
	}
}
