// Package e2e tests the installed bundle in the lab.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

var (
	tools *lab.Tools
	// idle holds the labs between tests. There are never more than go test's -parallel.
	idle = make(chan *lab.Lab, 64)

	readShipped     sync.Once
	shippedSettings map[string]string
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // The simulation keeps little, but decodes whole lists many times a second.
	var err error
	if tools, err = lab.Prepare(context.Background(), os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	close(idle)
	for l := range idle {
		l.Stop()
	}
	os.Exit(code)
}

// emptySite gives the test a new lab of its own, with no nodes and no failback.
func emptySite(t *testing.T, options lab.Options) *site {
	t.Helper()
	t.Parallel()
	s := start(t, options)
	t.Cleanup(s.Stop)
	t.Cleanup(s.explainFailure)
	return s
}

// newSite lends the test a lab with the workers a, b and c, the default overlay and a baseline.
// Its waits are short. The CronJob is suspended, so that only the test ticks, and failback's pods run on a node of their own.
func newSite(t *testing.T, settings ...lab.Settings) *site {
	t.Helper()
	t.Parallel()
	s, used := &site{t: t, ctx: t.Context()}, false
	select {
	case s.Lab = <-idle:
		used = true
	default:
		s = start(t, lab.Options{})
	}
	t.Cleanup(func() {
		if s.explainFailure(); t.Failed() {
			s.Stop()
		} else {
			idle <- s.Lab
		}
	})
	if used {
		s.reset()
	} else {
		s.install()
	}
	s.begin(settings...)
	return s
}

func start(t *testing.T, options lab.Options) *site {
	t.Helper()
	l, err := lab.Start(t.Context(), tools, options)
	require.NoError(t, err)
	return &site{l, t, t.Context()}
}

func infraNode(name string) *corev1.Node {
	node := fixture.Node(name, time.Now().Add(-time.Hour))
	node.Labels = map[string]string{"infra": "true", corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}
	return node
}

func (s *site) install() {
	s.must(s.AddNodes(s.ctx, append(lab.Workers("a", "b", "c"), infraNode("infra"))...))
	s.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: names.DefaultNamespace, Annotations: map[string]string{"scheduler.alpha.kubernetes.io/node-selector": "infra=true"},
	}})
	s.kubectl("apply", "-k", lab.DefaultOverlay)
	s.must(s.Suspend(s.ctx, true))
	s.must(s.UntilStamping(s.ctx))
}

func (s *site) begin(settings ...lab.Settings) {
	cm := fixture.Config()
	cm.Data = s.shipped()
	for _, more := range append([]lab.Settings{lab.Quick}, settings...) {
		cm.Data = labels.Merge(cm.Data, labels.Set(more))
	}
	s.must(s.Client.Update(s.ctx, cm))
	for _, name := range []string{names.Homes, names.Absences} {
		s.must(client.IgnoreNotFound(s.Client.Delete(s.ctx, &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(name)})))
	}
	s.until("the baseline is on record", func() bool {
		s.tick()
		return !s.state().SucceededAt.IsZero()
	})
	if cm.Data["rememberHomes"] == "true" {
		s.until("a replica keeps the record of homes", func() bool {
			lease := &coordinationv1.Lease{}
			return s.Client.Get(s.ctx, s.Failback.Own(names.Webhook), lease) == nil && objects.LeaseIsHeld(lease, time.Now())
		})
	}
}

// shipped returns the settings of the default overlay, which the lab is sure to have had when it was installed.
func (s *site) shipped() map[string]string {
	readShipped.Do(func() {
		cm := &corev1.ConfigMap{}
		s.must(s.Client.Get(s.ctx, s.Failback.Own(names.Config), cm))
		shippedSettings = cm.Data
	})
	return shippedSettings
}

// reset undoes what tests commonly do. A test undoes anything rarer itself.
func (s *site) reset() {
	s.Sim.SetTap(nil)
	own, now := client.InNamespace(names.DefaultNamespace), client.GracePeriodSeconds(0)
	s.must(s.Client.DeleteAllOf(s.ctx, &batchv1.Job{}, own, client.PropagationPolicy(metav1.DeletePropagationBackground)))
	s.must(s.Client.DeleteAllOf(s.ctx, &corev1.Pod{}, own, now, client.HasLabels{batchv1.JobNameLabel}))
	s.must(errors.Join(
		s.RemoveGuests(s.ctx), s.ForgetState(s.ctx),
		s.Client.DeleteAllOf(s.ctx, &corev1.Event{}, client.InNamespace(fixture.Namespace)),
		s.Client.DeleteAllOf(s.ctx, &corev1.Event{}, client.InNamespace(metav1.NamespaceDefault)),
		client.IgnoreNotFound(s.Client.Delete(s.ctx, &coordinationv1.Lease{ObjectMeta: s.Failback.OwnMeta(names.BootWatch)}))))
	s.removeVolumes()
	for _, fresh := range append(lab.Workers("a", "b", "c"), infraNode("infra")) {
		s.must(s.EditNode(s.ctx, fresh.Name, func(node *corev1.Node) {
			node.Labels, node.Status.Allocatable = fresh.Labels, fresh.Status.Allocatable
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == repair.Key })
			delete(node.Annotations, names.Hold)
		}))
		s.must(errors.Join(s.Stall(s.ctx, fresh.Name), s.Cordon(s.ctx, fresh.Name, false)))
	}
	s.must(s.AddNodes(s.ctx))
}

func (s *site) removeVolumes() {
	s.until("no claim or volume is left", func() bool {
		var claims corev1.PersistentVolumeClaimList
		var volumes corev1.PersistentVolumeList
		s.must(errors.Join(s.Client.List(s.ctx, &claims, client.InNamespace(fixture.Namespace)), s.Client.List(s.ctx, &volumes)))
		if len(claims.Items)+len(volumes.Items) == 0 {
			return true
		}
		s.must(errors.Join(
			s.Client.DeleteAllOf(s.ctx, &corev1.PersistentVolumeClaim{}, client.InNamespace(fixture.Namespace)),
			s.Client.DeleteAllOf(s.ctx, &corev1.PersistentVolume{})))
		return false
	})
}

func (s *site) explainFailure() {
	if !s.t.Failed() {
		return
	}
	objects, _ := s.Kubectl(context.Background(), "get", "nodes,vmi,vmim,pods,jobs", "--all-namespaces", "--output=wide")
	status, _ := s.Command(context.Background(), filepath.Join(s.Bin, "failback"), "status").CombinedOutput()
	s.t.Logf("%s\n%s", objects, status)
	var pods corev1.PodList
	_ = s.Client.List(context.Background(), &pods, client.InNamespace(s.Failback.Namespace))
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range pods.Items[:min(len(pods.Items), 3)] {
		text, _ := os.ReadFile(s.Sim.LogOf(pod.Name))
		s.t.Logf("%s:\n%s", pod.Name, text[max(0, len(text)-2000):])
	}
}

// stride is 1 for a whole sweep. With -short, a sweep takes only every so many of its cases.
func stride() int {
	if testing.Short() {
		return 4
	}
	return 1
}
