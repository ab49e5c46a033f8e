// Package stamp decides which objects carry the descheduler's evict annotation. The webhook and
// the backfill share its rule.
package stamp

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
)

// Annotations are an object's annotations.
type Annotations = map[string]string

// Meta is the part of an object's metadata that the rule reads.
type Meta struct {
	Annotations Annotations `json:"annotations"`
	Labels      labels.Set  `json:"labels"`
}

// MetaOf returns that part.
func MetaOf(meta metav1.ObjectMeta) Meta { return Meta{meta.Annotations, meta.Labels} }

// Object is the part of a VM, VMIRS or VMI that the rule reads. Decoding no more keeps admission fast.
type Object struct {
	Metadata struct {
		Meta
		Namespace       string                  `json:"namespace"`
		Name            string                  `json:"name"`
		ResourceVersion string                  `json:"resourceVersion"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		Template *template `json:"template"`
	} `json:"spec"`
}

type template struct {
	Metadata *Meta `json:"metadata"`
}

// ObjectOf returns the Object for something that is already decoded. A VMI has no template.
func ObjectOf(meta metav1.ObjectMeta, from *virtv1.VirtualMachineInstanceTemplateSpec) *Object {
	o := &Object{}
	o.Metadata.Namespace, o.Metadata.Name, o.Metadata.ResourceVersion = meta.Namespace, meta.Name, meta.ResourceVersion
	o.Metadata.Meta, o.Metadata.OwnerReferences = MetaOf(meta), meta.OwnerReferences
	if from != nil {
		o.Spec.Template = &template{Metadata: new(MetaOf(from.ObjectMeta))}
	}
	return o
}

// Edit is what to do to the annotations of a VMI, or of a VM's or VMIRS's template.
type Edit struct {
	// Add sets the stamp and the marker.
	Add bool
	// Remove lists keys to delete.
	Remove []string
}

// Empty reports whether there is nothing to do.
func (e Edit) Empty() bool { return !e.Add && len(e.Remove) == 0 }

// Never returns why nothing may move an object, or "". What may be a mistyped opt-out counts as one.
func Never(meta Meta) string {
	if method, _ := config.ParseMethodAnnotation(meta.Annotations[names.Method]); method == config.Never {
		return "annotation " + names.Method + " is never"
	}
	for _, mistake := range Mistakes(meta) {
		if mistake.OptsOut {
			return mistake.Message
		}
	}
	if config.IsFalse(meta.Annotations[names.Evict]) {
		return "annotation " + names.Evict + " is false"
	}
	return ""
}

// OptOut returns why an object must not be evicted, or "".
func OptOut(meta Meta) string {
	if _, set := meta.Annotations[names.PreferNoEvict]; set {
		return cmp.Or(Never(meta), "annotation "+names.PreferNoEvict+" is set")
	}
	return Never(meta)
}

// Decide applies the rule to an object of the given kind, judging by that object alone. An owned
// VMI is never stamped here: it inherits its template's stamp, and its owner may have opted out.
func (o *Object) Decide(kind string, inScope bool) Edit {
	if kind != names.KindVMI && o.Spec.Template == nil {
		return Edit{}
	}
	edit := o.decide(kind, inScope)
	if kind == names.KindVMI && o.owner() != (ownerKey{}) {
		edit.Add = false
	}
	return edit
}

func (o *Object) decide(kind string, wanted bool) Edit {
	target := o.Metadata.Annotations
	if kind != names.KindVMI {
		target = o.template().Annotations
	}
	value, stamped := target[names.Evict]
	_, ours := target[names.Stamped]
	switch {
	case wanted && !o.optedOut():
		return Edit{Add: !stamped}
	case !ours:
		return Edit{}
	case value == "true":
		return Edit{Remove: []string{names.Evict, names.Stamped}}
	default: // The user has since written a value of their own.
		return Edit{Remove: []string{names.Stamped}}
	}
}

// Futile reports whether a VMI has opted out in vain: KubeVirt will copy the stamp back from its VM.
func (o *Object) Futile() bool {
	return o.owner().kind == names.KindVM && o.Metadata.Annotations[names.Stamped] != "" && o.optedOut()
}

func (o *Object) optedOut() bool {
	return OptOut(o.Metadata.Meta) != "" || OptOut(o.template()) != ""
}

func (o *Object) template() Meta {
	if o.Spec.Template == nil || o.Spec.Template.Metadata == nil {
		return Meta{}
	}
	return *o.Spec.Template.Metadata
}

type ownerKey struct{ kind, namespace, name string }

// owner returns the VM or VMIRS that controls a VMI, or the zero key.
func (o *Object) owner() ownerKey {
	for _, ref := range o.Metadata.OwnerReferences {
		if ref.Controller != nil && *ref.Controller && (ref.Kind == names.KindVM || ref.Kind == names.KindVMIRS) {
			return ownerKey{ref.Kind, o.Metadata.Namespace, ref.Name}
		}
	}
	return ownerKey{}
}

// FieldManager marks the backfill's writes. The webhook lets them through as they are, or it
// would put back the stamps that `failback unstamp` removes.
const FieldManager = "failback-backfill"
