// Package backfill applies the stamp rule to the objects that the webhook missed.
package backfill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// Result counts the objects that a backfill changed, and those that it could not.
type Result struct {
	Stamped, Unstamped, Failed int
	// Refused quotes the first refusals, by a digest of the object's kind, namespace and name.
	Refused map[state.Key]string
}

// Run applies the rule to every VM, VMIRS and VMI. Stamps of ours outside the scope are removed, so an
// empty scope removes them all. It goes on past a failure and returns the first few.
func Run(ctx context.Context, c *kube.Client, scope sets.Set[string], dryRun bool) (Result, error) {
	b := backfill{client: c, scope: scope, options: metav1.PatchOptions{FieldManager: stamp.FieldManager, DryRun: kube.DryRun(dryRun)}}
	b.result.Refused = map[state.Key]string{}
	stream := func(resource schema.GroupVersionResource, kind string) error {
		return kube.Stream(ctx, c, kube.Query{Resource: resource}, func(o *stamp.Object) error {
			b.visit(ctx, kind, o)
			return ctx.Err()
		})
	}
	// Owners go first: a VMI's stamp depends on them.
	vmsListed := b.listed(stream(kube.VMs, names.KindVM))
	setsListed := b.listed(kube.EachListed(ctx, c.KubeVirt.VirtualMachineInstanceReplicaSets("").List, kube.Query{},
		func(set *virtv1.VirtualMachineInstanceReplicaSet) {
			b.visit(ctx, names.KindVMIRS, stamp.ObjectOf(set.ObjectMeta, set.Spec.Template))
		}))
	b.owners.Complete = vmsListed && setsListed
	b.listed(stream(kube.VMIs, names.KindVMI))
	return b.result, errors.Join(b.errs...)
}

type backfill struct {
	client  *kube.Client
	scope   sets.Set[string]
	options metav1.PatchOptions
	owners  stamp.Owners
	result  Result
	errs    []error
}

func (b *backfill) listed(err error) bool {
	if client.IgnoreNotFound(err) != nil { // Not found means that KubeVirt is not installed.
		b.fail(err)
		return false
	}
	return true
}

func (b *backfill) fail(err error) {
	const mostErrors = 3
	b.result.Failed++
	if len(b.errs) < mostErrors {
		b.errs = append(b.errs, err)
	}
}

func (b *backfill) visit(ctx context.Context, kind string, listed *stamp.Object) {
	b.owners.Note(kind, listed)
	name := types.NamespacedName{Namespace: listed.Metadata.Namespace, Name: listed.Metadata.Name}
	err := b.mend(ctx, kind, name, listed)
	if apierrors.IsConflict(err) {
		err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
			guest, err := b.client.GetGuest(ctx, kind, name)
			if err != nil {
				return err
			}
			return b.mend(ctx, kind, name, stamp.ObjectOf(guest.ObjectMeta, guest.Template))
		})
	}
	if client.IgnoreNotFound(err) != nil {
		b.fail(fmt.Errorf("patching %s %s: %w", kind, name, err))
	}
	const mostQuoted = 100
	if client.IgnoreNotFound(err) != nil && len(b.result.Refused) < mostQuoted {
		b.result.Refused[state.KeyOf(kind, name.Namespace, name.Name)] = fmt.Sprintf("%.300s", text.OneLine(err))
	}
}

// mend patches at the version that was judged, so that it cannot overwrite a fresh opt-out.
func (b *backfill) mend(ctx context.Context, kind string, name types.NamespacedName, o *stamp.Object) error {
	edit := b.owners.Decide(kind, o, b.scope.Has(name.Namespace))
	if edit.Empty() {
		return nil
	}
	patch, err := mergePatch(kind, o.Metadata.ResourceVersion, edit)
	if err != nil {
		return err
	}
	if err := b.client.PatchGuest(ctx, kind, name, patch, b.options); err != nil {
		return err
	}
	if edit.Add {
		b.result.Stamped++
	} else {
		b.result.Unstamped++
	}
	return nil
}

func mergePatch(kind, resourceVersion string, edit stamp.Edit) ([]byte, error) {
	changes := map[string]*string{}
	if edit.Add {
		changes[names.Evict], changes[names.Stamped] = ptr.To("true"), ptr.To("true")
	}
	for _, key := range edit.Remove {
		changes[key] = nil
	}
	annotations, err := json.Marshal(changes)
	if err != nil {
		return nil, err
	}
	format := `{"metadata":{"resourceVersion":%q},"spec":{"template":{"metadata":{"annotations":%s}}}}`
	if kind == names.KindVMI {
		format = `{"metadata":{"resourceVersion":%q,"annotations":%s}}`
	}
	return fmt.Appendf(nil, format, resourceVersion, annotations), nil
}
