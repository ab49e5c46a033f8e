package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

// Create creates guests, and waits until each has a running VMI.
func (l *Lab) Create(ctx context.Context, guests ...*fixture.Guest) error {
	for _, guest := range guests {
		if err := l.Client.Create(ctx, guest.Object()); err != nil {
			return err
		}
	}
	return Until(ctx, "the guests run", func() (bool, error) {
		places, err := l.Places(ctx)
		return !slices.ContainsFunc(guests, func(g *fixture.Guest) bool { return places[g.Name] == "" }), err
	})
}

// CreateAway starts guests on b, as a failover would.
func (l *Lab) CreateAway(ctx context.Context, guests ...*fixture.Guest) error {
	cordon := func(cordoned bool) error {
		return errors.Join(l.Cordon(ctx, "a", cordoned), l.Cordon(ctx, "c", cordoned))
	}
	return errors.Join(cordon(true), l.Create(ctx, guests...), cordon(false))
}

// RemoveGuests empties the guests' namespace at once, and clears the journal.
func (l *Lab) RemoveGuests(ctx context.Context) error {
	defer l.Sim.ClearJournal()
	return Until(ctx, "the guests are gone", func() (bool, error) {
		var migrations virtv1.VirtualMachineInstanceMigrationList
		err := l.Sim.Frozen(func() (err error) {
			for _, kind := range []client.Object{
				&virtv1.VirtualMachine{}, &virtv1.VirtualMachineInstanceReplicaSet{}, &virtv1.VirtualMachineInstance{}, &virtv1.VirtualMachineInstanceMigration{}, &corev1.Pod{},
			} {
				err = errors.Join(err, l.Client.DeleteAllOf(ctx, kind, client.InNamespace(fixture.Namespace), client.GracePeriodSeconds(0)))
			}
			return errors.Join(err, l.Client.List(ctx, &migrations))
		})
		return len(migrations.Items) == 0, err
	})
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

// Tick runs boot-watch to its end, which must be a good one.
func (l *Lab) Tick(ctx context.Context) (log string, err error) {
	job, err := l.StartTick(ctx)
	if err != nil {
		return "", err
	}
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
