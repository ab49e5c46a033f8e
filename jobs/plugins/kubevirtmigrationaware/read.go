package kubevirtmigrationaware

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/cooldown"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// listEvery is how long Filter trusts one listing. Strategies call it for every pod in the cluster.
const listEvery = 10 * time.Second

// busyList knows which VMIs are migrating.
type busyList struct {
	mu     sync.Mutex
	readAt time.Time
	why    map[snapshot.Name]string
	err    error
}

func (b *busyList) lookup(ctx context.Context, c *kube.Client, name snapshot.Name) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.readAt) > listEvery {
		b.why = map[snapshot.Name]string{}
		b.err = eachVMI(ctx, c, snapshot.Name{}, func(past cooldown.Past) {
			if why := past.Migrating(); why != "" {
				b.why[snapshot.NameOf(past.VMI)] = why
			}
		})
		b.readAt = time.Now()
	}
	return b.why[name], b.err
}

// eachVMI visits the named VMI, or with no name all of them. It only lists, because that is all that
// the RBAC rules of OpenShift's plugin allow.
func eachVMI(ctx context.Context, c *kube.Client, only snapshot.Name, visit func(cooldown.Past)) error {
	migrations := map[snapshot.Name][]*virtv1.VirtualMachineInstanceMigration{}
	err := kube.EachListed(ctx, c.KubeVirt.VirtualMachineInstanceMigrations(only.Namespace).List, kube.MigrationsOf(only), func(m *virtv1.VirtualMachineInstanceMigration) {
		name := snapshot.Name{Namespace: m.Namespace, Name: m.Spec.VMIName}
		migrations[name] = append(migrations[name], m)
	})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	type statusOnly struct {
		Metadata metav1.ObjectMeta                   `json:"metadata"`
		Status   virtv1.VirtualMachineInstanceStatus `json:"status"`
	}
	return kube.Stream(ctx, c, kube.Query{Resource: kube.VMIs, Namespace: only.Namespace, Name: only.Name}, func(o *statusOnly) error {
		vmi := &virtv1.VirtualMachineInstance{ObjectMeta: o.Metadata, Status: o.Status}
		visit(cooldown.Past{VMI: vmi, Migrations: snapshot.MigrationsOf(vmi, migrations[snapshot.NameOf(vmi)])})
		return nil
	})
}
