package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

// Create creates guests, starts those with runStrategy Manual, and waits until each has a running VMI.
// It waits for Ready too, unless the guest has a boot time or starts paused.
func (l *Lab) Create(ctx context.Context, guests ...*fixture.Guest) error {
	for _, guest := range guests {
		object := guest.Object()
		if err := l.Client.Create(ctx, object); err != nil {
			return err
		}
		if vm, isVM := object.(*virtv1.VirtualMachine); isVM && *vm.Spec.RunStrategy == virtv1.RunStrategyManual {
			if err := l.startManualVM(ctx, vm); err != nil {
				return err
			}
		}
	}
	return Until(ctx, "the guests run", func() (bool, error) {
		var vmis virtv1.VirtualMachineInstanceList
		err := l.Client.List(ctx, &vmis)
		up := map[string]bool{}
		for _, vmi := range vmis.Items {
			up[vmi.Labels["app"]] = up[vmi.Labels["app"]] || isUp(&vmi)
		}
		return !slices.ContainsFunc(guests, func(g *fixture.Guest) bool { return !up[g.Name] }), err
	})
}

// startManualVM waits for the VM's first status, because virt-api's patch would race with it.
func (l *Lab) startManualVM(ctx context.Context, vm *virtv1.VirtualMachine) error {
	key := client.ObjectKeyFromObject(vm)
	err := Until(ctx, "virt-controller has seen "+vm.Name, func() (bool, error) {
		err := l.Client.Get(ctx, key, vm)
		return vm.Status.PrintableStatus != "", err
	})
	if err != nil {
		return err
	}
	return l.askVirtAPI(ctx, key, "start")
}

func isUp(vmi *virtv1.VirtualMachineInstance) bool {
	ready := slices.ContainsFunc(vmi.Status.Conditions, func(c virtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == virtv1.VirtualMachineInstanceReady && c.Status == corev1.ConditionTrue
	})
	readyLater := metav1.HasAnnotation(vmi.ObjectMeta, sim.BootTime) || vmi.ShouldStartPaused()
	return vmi.IsRunning() && (ready || readyLater)
}

// CreateAway starts guests on b, as a failover would. It keeps them off a and c by a taint, whose end is no return.
func (l *Lab) CreateAway(ctx context.Context, guests ...*fixture.Guest) error {
	taint := func(effect corev1.TaintEffect) error {
		closed := corev1.Taint{Key: "closed", Effect: effect}
		return errors.Join(l.Taint(ctx, "a", closed), l.Taint(ctx, "c", closed))
	}
	return errors.Join(taint(corev1.TaintEffectNoSchedule), l.Create(ctx, guests...), taint(""))
}

// RemoveGuests empties the guests' namespace at once, and clears the journal.
func (l *Lab) RemoveGuests(ctx context.Context) error {
	defer l.Sim.ClearJournal()
	return Until(ctx, "the guests are gone", func() (bool, error) {
		left := 0
		for _, kind := range []schema.GroupVersionKind{
			virtv1.VirtualMachineGroupVersionKind, virtv1.VirtualMachineInstanceReplicaSetGroupVersionKind,
			virtv1.VirtualMachineInstanceMigrationGroupVersionKind, virtv1.VirtualMachineInstanceGroupVersionKind,
			corev1.SchemeGroupVersion.WithKind("Pod"),
		} {
			found, err := l.removeAll(ctx, kind)
			if err != nil {
				return false, err
			}
			left += found
		}
		return left == 0, nil
	})
}

// removeAll deletes the guests' objects of one kind, and returns how many there were. It strips their finalizers:
// KubeVirt never releases a migration that has outlived its VMI.
func (l *Lab) removeAll(ctx context.Context, kind schema.GroupVersionKind) (int, error) {
	list, inNamespace := &metav1.PartialObjectMetadataList{}, client.InNamespace(fixture.Namespace)
	list.SetGroupVersionKind(kind)
	err := l.Client.List(ctx, list, inNamespace)
	if err != nil || len(list.Items) == 0 {
		return 0, err
	}
	err = l.Client.DeleteAllOf(ctx, &list.Items[0], inNamespace, client.GracePeriodSeconds(0))
	for _, object := range list.Items {
		if len(object.Finalizers) > 0 {
			err = errors.Join(err, client.IgnoreNotFound(l.Sim.AsKubeVirt().Patch(ctx, &object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
		}
	}
	return len(list.Items), err
}

// ForgetState deletes failback-state.
func (l *Lab) ForgetState(ctx context.Context) error {
	return client.IgnoreNotFound(l.Client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: l.Failback.OwnMeta(names.State)}))
}

// Places maps each guest to the node that it runs on. The nodes of several replicas are joined by commas.
type Places map[string]string

// Places leaves out the guests that do not run, or whose node is down.
func (l *Lab) Places(ctx context.Context) (Places, error) {
	var vmis virtv1.VirtualMachineInstanceList
	var nodes corev1.NodeList
	if err := l.Client.List(ctx, &vmis); err != nil {
		return nil, err
	}
	if err := l.Client.List(ctx, &nodes); err != nil {
		return nil, err
	}
	places := Places{}
	for _, node := range nodes.Items {
		for _, vmi := range vmis.Items {
			if ready, _ := objects.NodeReady(&node); ready && vmi.Status.Phase == virtv1.Running && vmi.Status.NodeName == node.Name {
				places[vmi.Labels["app"]] = strings.TrimPrefix(places[vmi.Labels["app"]]+","+node.Name, ",")
			}
		}
	}
	return places, nil
}

// StartTick starts boot-watch now, as `kubectl create job --from=cronjob` does.
func (l *Lab) StartTick(ctx context.Context) (*batchv1.Job, error) {
	cronJob := &batchv1.CronJob{}
	if err := l.Client.Get(ctx, l.Failback.Own(names.BootWatch), cronJob); err != nil {
		return nil, err
	}
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: cronJob.Namespace, GenerateName: "tick-"}, Spec: cronJob.Spec.JobTemplate.Spec}
	return job, l.Client.Create(ctx, job)
}

// Ended is how a Job's pod ended.
type Ended struct {
	Pod       *corev1.Pod
	Succeeded bool
	Log       string
}

// UntilEnded waits for a Job's pod to end.
func (l *Lab) UntilEnded(ctx context.Context, job *batchv1.Job) (Ended, error) {
	var pods corev1.PodList
	err := Until(ctx, "the pod of Job "+job.Name+" has ended", func() (bool, error) {
		err := l.Client.List(ctx, &pods, client.InNamespace(job.Namespace), client.MatchingLabels{batchv1.ControllerUidLabel: string(job.UID)})
		return len(pods.Items) > 0 && objects.PodEnded(&pods.Items[0]), err
	})
	if err != nil {
		return Ended{}, err
	}
	pod := &pods.Items[0]
	log, err := os.ReadFile(l.Sim.LogOf(pod.Name))
	return Ended{pod, pod.Status.Phase == corev1.PodSucceeded, string(log)}, err
}

// Tick runs boot-watch to its end, which must be a good one. It stops one that only watches the nodes that are out.
func (l *Lab) Tick(ctx context.Context) (log string, err error) {
	job, err := l.StartTick(ctx)
	if err != nil {
		return "", err
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go wait.UntilWithContext(watching, func(context.Context) {
		for _, c := range l.Sim.Containers("boot-watch") {
			if c.Pod.Labels[batchv1.ControllerUidLabel] == string(job.UID) && strings.Contains(c.Tail(), "Watching the nodes") {
				c.Signal(syscall.SIGTERM)
				stop()
			}
		}
	}, 100*time.Millisecond)
	ended, err := l.UntilEnded(ctx, job)
	if err == nil && !ended.Succeeded {
		err = fmt.Errorf("boot-watch failed:\n%s", ended.Log)
	}
	return ended.Log, err
}

// UntilJobEnds waits until there is a descheduler Job, and it has finished.
func (l *Lab) UntilJobEnds(ctx context.Context) (job *batchv1.Job, err error) {
	err = Until(ctx, "the descheduler Job has finished", func() (bool, error) {
		job, err = trigger.Current(ctx, l.Failback)
		return job != nil && !objects.JobActive(job), err
	})
	return job, err
}

// TickOften runs one boot-watch after another, where the CronJob would take a minute, until the returned function is called.
func (l *Lab) TickOften(ctx context.Context) (stop func()) {
	const pause = 2 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	var ticking sync.WaitGroup
	// The next tick makes up for one that fails.
	ticking.Go(func() { wait.UntilWithContext(ctx, func(ctx context.Context) { _, _ = l.Tick(ctx) }, pause) })
	return func() {
		cancel()
		ticking.Wait()
	}
}

// PauseGuest pauses a running guest, or lets it go on.
func (l *Lab) PauseGuest(ctx context.Context, name string, paused bool) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		vmi := &virtv1.VirtualMachineInstance{}
		if err := l.Client.Get(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: name}, vmi); err != nil {
			return err
		}
		vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, func(c virtv1.VirtualMachineInstanceCondition) bool {
			return c.Type == virtv1.VirtualMachineInstancePaused
		})
		if paused {
			vmi.Status.Conditions = append(vmi.Status.Conditions, virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue})
		}
		return l.Sim.AsKubeVirt().Update(ctx, vmi)
	})
}
