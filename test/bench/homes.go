package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/process"
)

// homes measures the webhook while it keeps the record of the largest cluster, and steers.
func (b *bench) homes(ctx context.Context) error {
	const createsPerRound = 300
	b.keepOnly(large)
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	peaks := map[build]series{}
	for _, build := range slices.Backward(b.builds()) {
		peak, err := c.recordEveryVM(ctx, build)
		if err != nil {
			return fmt.Errorf("%s: %w", build.name, err)
		}
		peaks[build] = series{peak}
	}
	b.addByBuild(large.String()+": the leading replica's peak memory, once every VM is on record", "MiB", peaks)
	ours, url, err := c.startWebhook(ctx)
	if err != nil {
		return err
	}
	defer ours.Kill()
	vmi, err := c.steerOneVM(ctx, strings.Replace(url, "/stamp", "/steer", 1))
	if err != nil {
		return err
	}
	peer, err := c.startPeerPodHooks(ctx)
	if err != nil {
		return err
	}
	defer peer.Kill()
	before, err := store.FetchHomes(ctx, c.Failback)
	if err != nil {
		return err
	}
	atHome := &virtv1.VirtualMachineInstance{}
	if err := c.Client.Get(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: vmName(c.nodes - 1)}, atHome); err != nil {
		return err
	}
	const plain, steered = "plain", "steered"
	pods := map[string]*corev1.Pod{plain: fixture.Launcher(atHome), steered: fixture.Launcher(vmi)}
	for _, kind := range []string{unchanged, byFixedPatch} {
		pods[kind] = fixture.Launcher(atHome)
		pods[kind].Labels[virtv1.AppLabel] = kind
	}
	medians := map[string]series{}
	for range b.rounds {
		times := map[string]series{}
		for range createsPerRound {
			for kind, template := range pods {
				pod, began := template.DeepCopy(), time.Now()
				err := c.Client.Create(ctx, pod)
				times[kind] = append(times[kind], milliseconds(time.Since(began)))
				if err != nil || isSteered(pod) != (kind == steered) {
					return errors.Join(err, fmt.Errorf("a pod that should be %s has steered=%t", kind, isSteered(pod)))
				}
			}
		}
		for kind, all := range times {
			medians[kind] = append(medians[kind], all.median())
		}
	}
	after, err := store.FetchHomes(ctx, c.Failback)
	if err != nil || after.ResourceVersion != before.ResourceVersion {
		return errors.Join(err, errors.New("the record was written although nothing moved"))
	}
	logKiB, err := c.endAnAbsenceWithTheLogFull(ctx, atHome)
	if err != nil {
		return err
	}
	b.table.add("The same, after steering, and with the log of absences full", series{peakMiB(ours)}.in("MiB"), "")
	b.table.add("The same: the record", fmt.Sprintf("%d KiB, not written while nothing moved", len(after.BinaryData["homes.json.gz"])>>10), "")
	b.table.add("The same: the log of absences, when full", fmt.Sprintf("%d KiB", logKiB), "")
	b.table.compare("Median time to create a launcher pod", "ms", medians[plain], "a webhook that changes nothing", medians[unchanged])
	b.table.compare("The same, if it is steered", "ms", medians[steered], "a webhook that changes nothing", medians[unchanged])
	b.table.compare("The same", "ms", medians[steered], "fixed-patch webhook", medians[byFixedPatch])
	return nil
}

// endAnAbsenceWithTheLogFull has the leader rewrite the largest log, and returns its size.
func (c *cluster) endAnAbsenceWithTheLogFull(ctx context.Context, vmi *virtv1.VirtualMachineInstance) (kib int, err error) {
	random, cm := rand.New(rand.NewPCG(1, 2)), &corev1.ConfigMap{ObjectMeta: c.Failback.OwnMeta(names.Absences)}
	var log homes.Log
	for i := range c.vms {
		first, _, _ := c.place(i)
		left := fixture.Noon.Add(time.Duration(random.IntN(1e6)) * time.Second)
		log = append(log, homes.Entry{
			Namespace: fixture.Namespace, Name: vmName(i), Home: first, Cause: health.Down, How: homes.ByMigration,
			Left: left, Back: left.Add(time.Duration(random.IntN(1e4)) * time.Second), DownSeconds: random.Int64N(600),
		})
	}
	err = errors.Join(log.Encode(cm), client.IgnoreNotFound(c.Client.Delete(ctx, cm)), c.Client.Create(ctx, cm))
	err = errors.Join(err, store.UpdateHomes(ctx, c.Failback, func(record *homes.Record) bool {
		record.VMs[homes.KeyOf(homes.OwnerOf(vmi))] = homes.VM{Stay: homes.Stay{Home: vmi.Status.NodeName, Away: &homes.Absence{Cause: health.Drained}}}
		return true
	}))
	return len(cm.BinaryData["absences.json.gz"]) >> 10, errors.Join(err, lab.Until(ctx, "the absence is logged", func() (bool, error) {
		log, err := store.LoadAbsences(ctx, c.Failback)
		return slices.ContainsFunc(log, func(e homes.Entry) bool { return e.Cause == health.Drained }), err
	}))
}

func isSteered(pod *corev1.Pod) bool {
	return slices.ContainsFunc(home.Terms(pod.Spec.Affinity), func(term corev1.PreferredSchedulingTerm) bool { return len(term.Preference.MatchFields) > 0 })
}

// recordEveryVM has a build's webhook make the record afresh, and returns its peak memory.
func (c *cluster) recordEveryVM(ctx context.Context, b build) (float64, error) {
	_, err := c.Kubectl(ctx, "delete", "--ignore-not-found", "-n", names.DefaultNamespace, "configmap/"+names.Homes, "lease/"+names.Webhook,
		"mutatingwebhookconfiguration/"+names.Webhook) // An apply cannot undo the URL that startWebhook sets.
	c.build = build{}
	if err := errors.Join(err, c.forgetRuns(ctx), c.use(ctx, b)); err != nil {
		return 0, err
	}
	webhook, _, err := c.startWebhook(ctx)
	if err != nil {
		return 0, err
	}
	defer webhook.Kill()
	err = c.untilRecord(ctx, "every VM is on record", func(record *homes.Record) bool { return len(record.VMs) == c.vms })
	return peakMiB(webhook), err
}

func (c *cluster) untilRecord(ctx context.Context, what string, holds func(*homes.Record) bool) error {
	return lab.Until(ctx, what, func() (bool, error) {
		cm, err := store.FetchHomes(ctx, c.Failback)
		if err != nil {
			return false, err
		}
		record, err := homes.Decode(cm)
		return err == nil && holds(record), err
	})
}

// steerOneVM makes the record say that one VM was drained off the node that it likes best.
func (c *cluster) steerOneVM(ctx context.Context, url string) (*virtv1.VirtualMachineInstance, error) {
	vmi, hooks := &virtv1.VirtualMachineInstance{}, &admissionv1.MutatingWebhookConfiguration{}
	err := errors.Join(c.rewind(ctx), c.Client.Get(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: vmName(0)}, vmi), c.Client.Get(ctx, client.ObjectKey{Name: names.Webhook}, hooks))
	if err != nil {
		return nil, err
	}
	steer := slices.IndexFunc(hooks.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == "steer.vmfailback.io" })
	hooks.Webhooks[steer].ClientConfig = admissionv1.WebhookClientConfig{URL: &url, CABundle: c.Config.CAData}
	first, _, _ := c.place(0)
	_, opened := store.Update(ctx, c.Failback, func(st *state.State) { st.Nodes[first] = &state.Node{} })
	drained := store.UpdateHomes(ctx, c.Failback, func(record *homes.Record) bool {
		record.VMs[homes.KeyOf(homes.OwnerOf(vmi))] = homes.VM{Stay: homes.Stay{Home: first, Away: &homes.Absence{Cause: health.Drained, Node: vmi.Status.NodeName}}}
		return true
	})
	// The leader completes that entry with a write of its own.
	completed := c.untilRecord(ctx, "the leader has seen the absence", func(record *homes.Record) bool {
		return record.VMs[homes.KeyOf(homes.OwnerOf(vmi))].Instance != ""
	})
	return vmi, errors.Join(c.Client.Update(ctx, hooks), opened, drained, completed, lab.Until(ctx, "a pod is steered", func() (bool, error) {
		pod := fixture.Launcher(vmi)
		err := c.Client.Create(ctx, pod, client.DryRunAll)
		return isSteered(pod), err
	}))
}

// startPeerPodHooks serves the pods whose label kubevirt.io names a peer.
func (c *cluster) startPeerPodHooks(ctx context.Context) (*process.Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	address := process.FreeAddress()
	running, err := program{path: self, args: []string{"-serve-fixed-patch", address, c.CertDir()}}.start(c.Lab)
	if err != nil {
		return nil, err
	}
	return running, errors.Join(c.addPodHook(ctx, unchanged, address), c.addPodHook(ctx, byFixedPatch, address))
}

func (c *cluster) addPodHook(ctx context.Context, peer, address string) error {
	hook := lab.Hook(peer, "https://"+address+"/"+peer, c.Config.CAData, "", "pods")
	hook.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{virtv1.AppLabel: peer}}
	hook.FailurePolicy = new(admissionv1.Fail) // A peer that is not called would look fast.
	err := c.Client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: peer}, Webhooks: []admissionv1.MutatingWebhook{hook}})
	return errors.Join(err, lab.Until(ctx, "the peer answers", func() (bool, error) {
		pod := fixture.Pod("probe", "", "1Mi")
		pod.Labels = hook.ObjectSelector.MatchLabels
		return true, c.Client.Create(ctx, pod, client.DryRunAll)
	}))
}
