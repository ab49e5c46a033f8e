package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// preflight refuses a run that could not pass, or that would harm what is not its own.
func (r *run) preflight(ctx context.Context) (*snapshot.Snapshot, error) {
	err := r.client.Get(ctx, r.client.Own(names.Config), &corev1.ConfigMap{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("failback is not installed in namespace %s; run `make deploy`, or give %s (--failback-namespace)", r.client.Namespace, names.EnvNamespace)
	}
	if err != nil {
		return nil, err
	}
	s, err := gather.ForStatus(ctx, r.client)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(s.Parts.Forbidden(), r.checkInstall(s), r.checkNamespace(ctx, s.Settings)); err != nil {
		return nil, err
	}
	node, err := r.readNode(ctx)
	if err != nil {
		return nil, err
	}
	r.hostname = node.Labels[corev1.LabelHostname]
	if err := cmp.Or(r.checkNode(ctx, node), r.checkKubeVirt(ctx), r.checkCompanions(ctx), r.checkSharedClaims(ctx)); err != nil {
		return nil, err
	}
	return s, nil
}

func (r *run) checkInstall(s *snapshot.Snapshot) error {
	settings, last := s.Settings, s.State.SucceededAt
	switch problem := cmp.Or(s.Problem(), s.HomesErr); {
	case problem != nil:
		return fmt.Errorf("failback has a problem: %w", problem)
	case settings.Mode != config.Active:
		return fmt.Errorf("failback's mode is %s, so it moves nothing; make it active", settings.Mode)
	case !settings.RememberHomes:
		return errors.New(`the stories need remembered homes; set rememberHomes to "true"`)
	case !settings.InWindow(s.TakenAt):
		return errors.New("failback's window is closed; try again when it is open")
	case !last.IsZero() && report.BootWatchOverdue(s, last, s.TakenAt):
		return errors.New("boot-watch has missed a run; run `failback check`")
	}
	for _, story := range r.chosen {
		if !settings.On(story.event) {
			return fmt.Errorf("story %s needs %s in the setting %s; add it, or choose other STORIES (--stories)", story.name, story.event, config.KeyEvents)
		}
	}
	return nil
}

func (r *run) checkNamespace(ctx context.Context, settings config.Settings) error {
	namespace := &corev1.Namespace{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: r.namespace}, namespace); err != nil {
		return err
	}
	if !settings.Namespaces.Covers(namespace, r.client.Namespace) {
		return fmt.Errorf("failback does not look after namespace %s; label it %s=true", r.namespace, names.Enabled)
	}
	return nil
}

func (r *run) switchesOff() bool {
	return slices.ContainsFunc(r.chosen, func(s story) bool { return s.switchesOff })
}

func (r *run) checkNode(ctx context.Context, node *corev1.Node) error {
	ready, _ := objects.NodeReady(node)
	_, held := node.Annotations[names.Hold]
	switch {
	case !ready || held || node.Spec.Unschedulable || objects.Fenced(node):
		return fmt.Errorf("node %s is down, cordoned, fenced or held; choose one that is in service", r.node)
	case r.switchesOff():
		return r.noOtherVMs(ctx, "switching it off would kill")
	}
	return nil
}

func (r *run) checkKubeVirt(ctx context.Context) error {
	var installs virtv1.KubeVirtList
	if err := r.client.List(ctx, &installs); err != nil {
		return err
	}
	for _, kv := range installs.Items {
		if ptr.Deref(kv.Spec.Configuration.VMRolloutStrategy, virtv1.VMRolloutStrategyLiveUpdate) != virtv1.VMRolloutStrategyLiveUpdate {
			return errors.New("the VMs start with a nodeSelector that must come off while they run; set KubeVirt's vmRolloutStrategy to LiveUpdate")
		}
		r.cordonEvacuates = objects.DrainTaint(&kv) == corev1.TaintNodeUnschedulable
	}
	return r.safeToCordon(ctx)
}

func (r *run) safeToCordon(ctx context.Context) error {
	if !r.cordonEvacuates {
		return nil
	}
	return r.noOtherVMs(ctx, "with your nodeDrainTaintKey a cordon would evacuate")
}

// stillFree looks again just before the node is cordoned or switched off: a run takes long enough for things to change.
func (r *run) stillFree(ctx context.Context, toSwitchOff bool) (*corev1.Node, error) {
	node, err := r.readNode(ctx)
	switch {
	case err != nil:
		return nil, err
	case toSwitchOff:
		return node, r.noOtherVMs(ctx, "switching it off would kill")
	case node.Spec.Unschedulable:
		return nil, fmt.Errorf("someone else has cordoned node %s", r.node)
	}
	return node, r.safeToCordon(ctx)
}

// noOtherVMs goes by launcher pods, so that a VM that is starting there or migrating there counts too.
func (r *run) noOtherVMs(ctx context.Context, harm string) error {
	var pods corev1.PodList
	if err := r.client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": r.node}, client.MatchingLabels{virtv1.AppLabel: "virt-launcher"}); err != nil {
		return err
	}
	var others []string
	for _, pod := range pods.Items {
		if pod.Labels[runLabel] != r.id && !objects.PodEnded(&pod) {
			others = append(others, pod.Namespace+"/"+pod.Name)
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("other VMs run on node %s, and %s them (%s); move them first, or choose another node", r.node, harm, text.SomeOf(others))
	}
	return nil
}

// checkCompanions keeps those that have to be created. One that exists is used as it is, and never deleted.
func (r *run) checkCompanions(ctx context.Context) error {
	var missing []companion
	volumes := map[string]bool{}
	for _, c := range r.model.companions {
		_, isVolume := c.object.(*corev1.PersistentVolume)
		if !isVolume {
			c.object.SetNamespace(r.namespace)
		}
		found, _ := c.object.DeepCopyObject().(client.Object)
		err := r.client.Get(ctx, client.ObjectKeyFromObject(c.object), found)
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("looking for %s %q: %w", c.kind, c.object.GetName(), err)
		}
		if err != nil {
			missing = append(missing, c)
			volumes[c.object.GetName()] = volumes[c.object.GetName()] || isVolume
		}
	}
	for _, c := range missing {
		if claim, ok := c.object.(*corev1.PersistentVolumeClaim); ok && claim.Spec.VolumeName != "" && !volumes[claim.Spec.VolumeName] {
			return fmt.Errorf("deleting claim %s afterwards could delete your volume %s; create that claim yourself", claim.Name, claim.Spec.VolumeName)
		}
	}
	r.model.companions = missing
	return nil
}

func (r *run) checkSharedClaims(ctx context.Context) error {
	for _, name := range r.model.sharedClaims {
		claim, err := r.findClaim(ctx, name)
		if err != nil {
			return fmt.Errorf("the VM needs a claim in namespace %s: %w", r.namespace, err)
		}
		if modes := claim.Spec.AccessModes; !slices.Contains(modes, corev1.ReadWriteMany) && !slices.Contains(modes, corev1.ReadOnlyMany) {
			return fmt.Errorf("claim %s is not ReadWriteMany, so the VM cannot live-migrate; give one that can", name)
		}
	}
	var vms virtv1.VirtualMachineList
	var vmis virtv1.VirtualMachineInstanceList
	if err := cmp.Or(r.client.List(ctx, &vms, client.InNamespace(r.namespace)), r.client.List(ctx, &vmis, client.InNamespace(r.namespace))); err != nil {
		return err
	}
	volumesOf := map[string][]virtv1.Volume{}
	for _, vm := range vms.Items {
		volumesOf[vm.Name] = ptr.Deref(vm.Spec.Template, virtv1.VirtualMachineInstanceTemplateSpec{}).Spec.Volumes
	}
	for _, vmi := range vmis.Items {
		volumesOf[vmi.Name] = append(volumesOf[vmi.Name], vmi.Spec.Volumes...)
	}
	for name, volumes := range volumesOf {
		for _, volume := range volumes {
			if slices.Contains(r.model.sharedClaims, claimOf(volume)) {
				return fmt.Errorf("claim %s belongs to VM %s, and the copies would lock its disk; give a VM with a disk of its own", claimOf(volume), name)
			}
		}
	}
	return nil
}

func (r *run) findClaim(ctx context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	for _, c := range r.model.companions {
		if claim, ok := c.object.(*corev1.PersistentVolumeClaim); ok && claim.Name == name {
			return claim, nil
		}
	}
	claim := &corev1.PersistentVolumeClaim{}
	return claim, r.client.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: name}, claim)
}
