package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

func (k checker) window(context.Context) Result {
	switch {
	case k.s.Settings.Window.Text == "":
		return ok("there is none, so moves may start at any time")
	case !k.s.Settings.ScheduleMeetsWindow(k.s.TakenAt):
		return warn("the schedule never runs inside the window, so no VM comes home by itself", "Change schedule or window.")
	}
	return ok("the next one opens at " + k.s.Settings.NextWindow(k.s.TakenAt).Format(time.RFC3339))
}

func (k checker) namespaces(context.Context) Result {
	missing := slices.DeleteFunc(slices.Clone(k.s.Settings.Namespaces), func(name string) bool { return name == "*" || k.s.Namespaces[name] != nil })
	var findings []Result
	if len(missing) > 0 {
		findings = append(findings, warn("the setting namespaces names some that do not exist: "+text.SomeOf(missing), "Mend the spelling, or create them."))
	}
	for _, name := range slices.Sorted(maps.Keys(k.s.Namespaces)) {
		if miss := nearMiss(k.s.Namespaces[name].ObjectMeta); miss != "" && !k.s.InScope(name) {
			findings = append(findings, warn("namespace "+name+" is out of scope: "+miss, "Run `kubectl label namespace "+name+" "+names.Enabled+"=true --overwrite`."))
		}
	}
	return together(findings, fmt.Sprintf("%d are in scope", len(k.s.Scope())))
}

// nearMiss describes what seems meant as the label that brings a namespace into scope, or returns "".
func nearMiss(namespace metav1.ObjectMeta) string {
	switch value, labelled := namespace.Labels[names.Enabled]; {
	case labelled && config.IsFalse(value):
		return ""
	case labelled:
		return fmt.Sprintf("its label %s is %q, which is neither true nor false", names.Enabled, value)
	}
	for _, key := range slices.Sorted(maps.Keys(labels.Merge(namespace.Labels, namespace.Annotations))) {
		if names.Meant(key) == names.Enabled {
			return key + " should be the label " + names.Enabled
		}
	}
	return ""
}

func (k checker) annotations(context.Context) Result {
	var found []string
	note := func(meta metav1.ObjectMeta, template *virtv1.VirtualMachineInstanceTemplateSpec) {
		for _, mistake := range stamp.ObjectOf(meta, template).Mistakes() {
			if k.s.InScope(meta.Namespace) {
				found = append(found, fmt.Sprintf("%s: %s", snapshot.NameOf(&meta), mistake))
			}
		}
	}
	for _, vm := range k.s.VMs {
		note(vm.ObjectMeta, vm.Spec.Template)
	}
	for _, set := range k.s.VMIRSs {
		note(set.ObjectMeta, set.Spec.Template)
	}
	for _, vmi := range k.s.VMIs {
		note(vmi.ObjectMeta, nil)
	}
	for _, node := range k.s.Nodes {
		_, held := node.Annotations[names.Hold]
		for key := range labels.Merge(node.Labels, node.Annotations) {
			if !held && names.Meant(key) == names.Hold {
				found = append(found, fmt.Sprintf("node %s is not held: %s should be the annotation %s", node.Name, key, names.Hold))
			}
		}
	}
	if len(found) > 0 {
		slices.Sort(found)
		return warn(text.SomeOf(slices.Compact(found)), "Mend each.")
	}
	return ok("no VM or node has a mistyped or misplaced key")
}

func (k checker) spareRoom(context.Context) Result {
	var troubled []string
	drainer := plan.NewDrainer(k.s, k.s.TakenAt, nil)
	doesNotLeave := func(vm plan.Drained) bool { return vm.Outcome == plan.Blocks || vm.Outcome == plan.NoRoom }
	for _, node := range slices.Sorted(maps.Keys(k.s.Nodes)) {
		if slices.ContainsFunc(drainer.Drain(node), doesNotLeave) || len(drainer.Holds(node)) > 0 {
			troubled = append(troubled, node)
		}
	}
	if len(troubled) > 0 {
		return warn("a drain of these nodes would not end, or would find no room for a VM: "+text.SomeOf(troubled), "`failback plan --drain "+troubled[0]+"` says why.")
	}
	return ok("the drain of any node would end")
}
