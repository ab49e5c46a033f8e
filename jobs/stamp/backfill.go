package stamp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/names"
)

// FieldManager marks the backfill's writes. The webhook lets them through as they are, or it
// would put back the stamps that `failback unstamp` removes.
const FieldManager = "failback-backfill"

// Result counts the objects that a backfill changed, and those that it could not.
type Result struct {
	Stamped, Unstamped, Failed int
}

// Backfill applies the rule to every VM, VMIRS and VMI. Stamps of ours outside the scope are
// removed, so an empty scope removes them all. It goes on past a failure and returns the first few.
func Backfill(ctx context.Context, c *kube.Client, scope sets.Set[string], opts ...client.PatchOption) (Result, error) {
	b := backfill{client: c, scope: scope, optedOut: sets.New[ownerKey](), opts: append(opts, client.FieldOwner(FieldManager))}
	// Owners go first: a VMI's stamp depends on them.
	ownersRead := b.sweep(ctx, kube.VMs, names.KindVM)
	ownersRead = b.sweep(ctx, kube.VMIRSs, names.KindVMIRS) && ownersRead
	b.ownersUnknown = !ownersRead
	b.sweep(ctx, kube.VMIs, names.KindVMI)
	return b.result, errors.Join(b.errs...)
}

type backfill struct {
	client        *kube.Client
	scope         sets.Set[string]
	opts          []client.PatchOption
	optedOut      sets.Set[ownerKey]
	ownersUnknown bool
	result        Result
	errs          []error
}

func (b *backfill) sweep(ctx context.Context, resource schema.GroupVersionResource, kind string) (listed bool) {
	err := kube.EachJSON(ctx, b.client, kube.Query{Resource: resource}, func(o *Object) error {
		if kind != names.KindVMI && o.optedOut() {
			b.optedOut.Insert(ownerKey{kind, o.Metadata.Namespace, o.Metadata.Name})
		}
		if err := b.mend(ctx, resource, kind, o); client.IgnoreNotFound(err) != nil {
			b.fail(fmt.Errorf("patching %s %s/%s: %w", kind, o.Metadata.Namespace, o.Metadata.Name, err))
		}
		return ctx.Err()
	})
	if err != nil && !apierrors.IsNotFound(err) { // Not found means that KubeVirt is not installed.
		b.fail(err)
		return false
	}
	return true
}

func (b *backfill) fail(err error) {
	const mostErrors = 3
	if b.result.Failed++; len(b.errs) < mostErrors {
		b.errs = append(b.errs, err)
	}
}

func (b *backfill) edit(kind string, o *Object) Edit {
	inScope, owner := b.scope.Has(o.Metadata.Namespace), o.owner()
	if kind != names.KindVMI || owner == (ownerKey{}) {
		return o.Decide(kind, inScope)
	}
	edit := o.decide(kind, inScope && !b.optedOut.Has(owner))
	// KubeVirt copies a VM's stamp to its running VMI, but not a VMIRS's.
	edit.Add = edit.Add && owner.kind == names.KindVMIRS && !b.ownersUnknown
	return edit
}

// mend patches at the version that was judged, so that it cannot overwrite a fresh opt-out.
func (b *backfill) mend(ctx context.Context, resource schema.GroupVersionResource, kind string, o *Object) error {
	namespace, name := o.Metadata.Namespace, o.Metadata.Name
	return retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		if o == nil {
			if o, err = kube.GetJSON[Object](ctx, b.client, kube.Query{Resource: resource, Namespace: namespace}, name); err != nil {
				return err
			}
		}
		edit, version := b.edit(kind, o), o.Metadata.ResourceVersion
		if o = nil; edit.Empty() {
			return nil
		}
		patch, err := mergePatch(kind, version, edit)
		if err != nil {
			return err
		}
		target := &unstructured.Unstructured{}
		target.SetGroupVersionKind(virtv1.GroupVersion.WithKind(kind))
		target.SetNamespace(namespace)
		target.SetName(name)
		if err := b.client.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch), b.opts...); err != nil {
			return err
		}
		if edit.Add {
			b.result.Stamped++
		} else {
			b.result.Unstamped++
		}
		return nil
	})
}

// mergePatch builds a JSON merge patch: custom resources refuse strategic ones.
func mergePatch(kind, resourceVersion string, edit Edit) ([]byte, error) {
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
