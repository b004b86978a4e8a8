package kinds

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/farhub-io/farhub/pkg/apis/v1"
	"github.com/farhub-io/farhub/pkg/apiserver/registry"
	"github.com/farhub-io/farhub/pkg/apiserver/rollout"
	"github.com/farhub-io/farhub/pkg/apiserver/store"
	"github.com/farhub-io/farhub/pkg/wire"
)

func (k *Kinds) addRollouts(r *registry.Registry) {
	type object = *v1.Rollout
	k.Rollouts = registry.Add(r, registry.Kind[object]{
		Columns: []registry.Column[object]{
			{Name: "Phase", Cell: func(r object) string { return r.Status.Phase }},
			{Name: "Matched", Cell: func(r object) string { return count(r.Status.Matched) }},
			{Name: "Acked", Cell: func(r object) string { return count(r.Status.Acked) }},
			{Name: "Pending", Cell: func(r object) string { return count(r.Status.Pending) }},
			{Name: "Offline", Cell: func(r object) string { return count(r.Status.Offline) }},
			{Name: "Failed", Cell: func(r object) string { return count(r.Status.Failed) }},
			{Name: "Conflicts", Wide: true, Cell: func(r object) string { return count(r.Status.Conflicts) }},
			{Name: "Wave", Wide: true, Cell: func(r object) string { return count(r.Status.Wave.Number) }},
			{Name: "Resource", Wide: true, Cell: func(r object) string { return r.Spec.Resource }},
		},
		Fields: map[string]func(object) string{
			"spec.resource": func(r object) string { return r.Spec.Resource },
			"status.phase":  func(r object) string { return r.Status.Phase },
		},
		Prepare: func(r, old object) {
			keepBody(&r.Spec.Payload, &old.Spec.Payload)
			if rollout.PausedItself(old) && r.Spec.Body != old.Spec.Body {
				r.Spec.Paused = false
			}
		},
		Validate: checkRollout,
		Create: func(ctx context.Context, table store.Table[object], r object) (object, error) {
			rev, err := table.GetCurrentResourceVersion(ctx)
			if err != nil {
				return nil, err
			}
			r.Status.Precedence = int64(rev)
			return r, table.Admit(ctx, r)
		},
		Redact: func(r object) { r.Spec.Body, r.Status.Wave.Digest = nil, "" },
	})
}

func checkRollout(r, old *v1.Rollout) field.ErrorList {
	spec := field.NewPath("spec")
	errs := slices.Concat(checkName(r), checkPayload(spec, &r.Spec.Payload),
		metavalidation.ValidateLabelSelector(r.Spec.Selector, metavalidation.LabelSelectorValidationOptions{}, spec.Child("selector")),
		checkAmount(spec.Child("waveSize"), r.Spec.WaveSize, 1), checkAmount(spec.Child("maxFailures"), r.Spec.MaxFailures, 0))
	if r.Spec.Selector == nil {
		errs = append(errs, field.Required(spec.Child("selector"), "write {} to select every node"))
	}
	if r.Spec.Operation == wire.OpDelete {
		errs = append(errs, field.Forbidden(spec.Child("operation"), "to send the delete, delete the Rollout"))
	}
	// Storing escapes some characters, and that is the form in which nodes get it.
	if stored, err := json.Marshal(r.Spec.Body); err == nil && len(stored) > wire.MaxBody && len(errs) == 0 {
		errs = append(errs, field.TooLong(spec.Child("body"), "", wire.MaxBody))
	}
	if old != nil {
		errs = append(errs, unchanged(spec.Child("resource"), r.Spec.Resource, old.Spec.Resource,
			"create another Rollout, and delete this one when the nodes no longer need it")...)
	}
	return errs
}

func checkAmount(path *field.Path, amount *intstr.IntOrString, least int) field.ErrorList {
	if amount == nil {
		return nil
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(amount, 100, true)
	if err != nil || n < least || amount.Type == intstr.String && n > 100 {
		return field.ErrorList{field.Invalid(path, amount, fmt.Sprintf("must be a number from %d up, or a percentage such as 10%%", least))}
	}
	return nil
}
