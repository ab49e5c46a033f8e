package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// fill writes what the controllers would: nodes with their daemons, and running VMs with a Longhorn volume each.
func (c *cluster) fill(ctx context.Context) error {
	var daemons appsv1.DaemonSetList
	_, applyErr := c.Kubectl(ctx, "apply", "-f", lab.Platform("longhorn"))
	_, waitErr := c.Kubectl(ctx, "wait", "--for=condition=Established", "crd", "--all")
	if err := errors.Join(applyErr, waitErr, c.Client.List(ctx, &daemons)); err != nil {
		return err
	}
	addNode := func(ctx context.Context, i int) error { return c.addNode(ctx, nodeName(i), daemons.Items) }
	return errors.Join(inParallel(ctx, c.nodes, addNode), inParallel(ctx, c.vms, c.addVM))
}

// afterEveryBoot dates the signs of life, so that they are fresh in every round.
var afterEveryBoot = time.Now().Add(24 * time.Hour)

func (c *cluster) addNode(ctx context.Context, name string, daemons []appsv1.DaemonSet) error {
	node := fixture.Node(name, time.Now().Add(-time.Hour))
	node.Annotations = map[string]string{virtv1.VirtHandlerHeartbeat: text.Time(afterEveryBoot)}
	// A real node has a label for every CPU feature, and lists its images.
	for feature := range 100 {
		node.Labels[fmt.Sprint(virtv1.CPUFeatureLabel, "feature", feature)] = "true"
	}
	for range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{"image@sha256:" + rand.String(64), "image:" + rand.String(40)}})
	}
	err := errors.Join(c.Client.Create(ctx, node), c.Client.Create(ctx, fixture.CSINode(name, snapshot.LonghornDriver)),
		sim.ApplyLonghorn(ctx, c.Client, "Node", name, `{"conditions":[{"type":"Ready","status":"True"}]}`))
	err = errors.Join(err, c.addPod(ctx, fixture.InstanceManager(name), name))
	for _, ds := range daemons {
		template := ds.Spec.Template.DeepCopy()
		template.Namespace, template.GenerateName = ds.Namespace, ds.Name+"-"
		template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(&ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		err = errors.Join(err, c.addPod(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, name))
	}
	return err
}

func (c *cluster) addVM(ctx context.Context, i int) error {
	name := vmName(i)
	node, second, away := c.place(i)
	vm := fixture.VM(name).Home(node, second).Claim(name).Eviction(virtv1.EvictionStrategyLiveMigrate).Stamped().Object()
	claim, volume := fixture.Volume(name, snapshot.LonghornDriver, corev1.ReadWriteMany)
	if err := errors.Join(c.Client.Create(ctx, vm), c.Client.Create(ctx, claim), c.Client.Create(ctx, volume), c.SetVolume(ctx, name, "healthy")); err != nil {
		return err
	}
	if away {
		node = second
	}
	vmi := fixture.Instance(vm)
	fixture.MarkRunning(vmi, node, true, time.Now())
	if err := c.Client.Create(ctx, vmi); err != nil {
		return err
	}
	return c.addPod(ctx, fixture.Launcher(vmi), node)
}

func (c *cluster) addPod(ctx context.Context, pod *corev1.Pod, node string) error {
	pod.Spec.NodeName = node
	if err := c.Client.Create(ctx, pod); err != nil {
		return err
	}
	pod.Status = fixture.RunningStatus(pod, afterEveryBoot, true)
	return c.Client.Status().Update(ctx, pod)
}
