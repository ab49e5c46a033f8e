package main

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// example is a site where db runs on b, and a is its remembered home.
type example struct {
	*snapshot.Snapshot
	db fixture.Running
}

func exampleOf(db *fixture.Guest) example {
	running := db.Away("b")
	s := fixture.Site(running.Objects()...)
	s.Add(fixture.Config("kubernetes.vmi.deschedule.events", "boot,ready,uncordon"))
	fixture.Remember(s, running, "a")
	s.State.SucceededAt, s.State.Nodes["a"] = fixture.Noon, &state.Node{Pending: &state.Return{Since: fixture.Yesterday}}
	return example{s, running}
}

func (e example) set(pairs ...string) {
	e.Add(fixture.Config(append(pairs, "rememberHomes", "true", "kubernetes.vmi.deschedule.events", "boot,ready,uncordon")...))
}

func (e example) vm() *virtv1.VirtualMachine { return e.VMs[snapshot.NameOf(e.db.VMI)] }

func (e example) migrate() {
	m := fixture.Migration("db-x2k9f", "db")
	m.UID, m.Status.Phase = "m", virtv1.MigrationRunning
	target := e.db.Pod.DeepCopy()
	target.Name, target.Spec.NodeName, target.Labels[virtv1.MigrationJobLabel] = "target", "a", "m"
	e.Add(m, target)
}

func TestTheManualHasARealMessageAndRemedyForEachReason(t *testing.T) {
	db := func() *fixture.Guest { return fixture.VM("db").Home() }
	nothing := func(example) {}
	examples := map[plan.Reason]struct {
		guest *fixture.Guest
		given func(example)
	}{
		plan.HomeGone:       {db(), func(e example) { delete(e.Nodes, "a") }},
		plan.OptedOut:       {db(), func(e example) { e.vm().Annotations = map[string]string{names.Method: "never"} }},
		plan.NotRunning:     {db(), func(e example) { e.Nodes["b"].Status.Conditions = nil }},
		plan.Migrating:      {db(), example.migrate},
		plan.MigrationStuck: {db(), func(e example) { e.migrate(); e.Nodes["a"].Status.Conditions = nil }},
		plan.PinnedByHand: {db(), func(e example) {
			m := fixture.Migrated("db-x2k9f", "db", fixture.Noon.Add(-time.Hour))
			m.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "b"}
			e.Add(m)
		}},
		plan.NotStamped:      {db(), func(e example) { delete(e.db.Pod.Annotations, names.Evict); e.Add(e.db.Pod) }},
		plan.NeedsRestart:    {db().Bridged(), nothing},
		plan.WouldNotReturn:  {db().Restartable().RunStrategy(virtv1.RunStrategyOnce), nothing},
		plan.WouldLoseData:   {db().Restartable().Disk("scratch", virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}), nothing},
		plan.PendingChanges:  {db().Restartable(), func(e example) { e.vm().Spec.Template.Spec.Hostname = "renamed" }},
		plan.EvictionRefused: {db().Bridged().Eviction(virtv1.EvictionStrategyLiveMigrate), func(e example) { e.set("method", "migrate-or-restart") }},
		plan.Busy:            {db(), func(e example) { e.vm().Status.SnapshotInProgress = new("nightly") }},
		plan.RestartsHalted: {db().Restartable(), func(e example) {
			web := fixture.VM("web").Home().RunningOn("c", fixture.Noon)
			fixture.MarkUnready(web.VMI)
			e.Add(web.Objects()...)
			subject := corev1.ObjectReference{Kind: names.KindVM, Namespace: fixture.Namespace, Name: "web", UID: web.Owner.GetUID()}
			e.State.Down = []state.Move{{
				Trip: state.Trip{Namespace: fixture.Namespace, Name: "web", From: "b", To: "c", Method: state.Restart},
				Kind: names.KindVMI, Subject: subject, StartedAt: fixture.Noon.Add(-time.Hour),
			}}
		}},
		plan.HomeNotReady: {db(), func(e example) {
			e.Nodes["a"].Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		}},
		plan.HomeUnsuitable: {db(), func(e example) {
			e.Nodes["a"].Spec.Taints = []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoSchedule}}
		}},
		plan.NoRoomAtHome:       {db(), func(e example) { e.Add(fixture.Pod("large", "a", "63Gi")) }},
		plan.MightLandElsewhere: {db().Restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", 90))), func(e example) { e.Homes = nil }},
		plan.BetterHomeExpected: {db().Home("a", "c"), func(e example) { e.Nodes["a"].Spec.Unschedulable = true }},
		plan.VolumeNotHealthy: {db().Claim("data"), func(e example) {
			claim, pv := fixture.Volume("data", snapshot.LonghornDriver, corev1.ReadWriteMany)
			pv.Spec.CSI.VolumeHandle = "pvc-4f1c"
			volume := &snapshot.LonghornVolume{ObjectMeta: metav1.ObjectMeta{Name: pv.Spec.CSI.VolumeHandle}}
			volume.Status.State, volume.Status.Robustness = "attached", "degraded"
			e.Add(claim, pv, volume, fixture.CSINode("a", snapshot.LonghornDriver))
		}},
		plan.CoolingDown: {db(), func(e example) {
			e.State.VMs.History[state.KeyOf(names.KindVMI, fixture.Namespace, "db")] = state.History{Ends: []int64{fixture.Noon.Unix()}}
		}},
		plan.OutsideWindow: {db(), func(e example) { e.set("window", "22:00-06:00") }},
		plan.MigrationRefused: {db(), func(e example) {
			one := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}
			e.Add(&corev1.ResourceQuota{
				ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "team"},
				Spec:       corev1.ResourceQuotaSpec{Hard: one}, Status: corev1.ResourceQuotaStatus{Hard: one, Used: one},
			})
		}},
		plan.CannotEvacuate: {db(), func(e example) {
			e.Nodes["b"].Spec.Unschedulable = true
			e.Add(fixture.Pod("on-a", "a", "63Gi"), fixture.Pod("on-c", "c", "63Gi"))
		}},
		plan.NoReturnOwed: {db().Home("a"), func(e example) { e.Homes, e.State.Nodes["a"].Pending = nil, nil }},
		plan.Stopped:      {db(), func(e example) { e.State.SucceededAt = fixture.Yesterday }},
		plan.Paused:       {db(), func(e example) { e.set("mode", "paused") }},
		plan.ReportOnly:   {db(), func(e example) { e.set("mode", "report") }},
		plan.JobFailing: {db(), func(e example) {
			e.State.JobFailures = state.JobFailures{Count: 2, At: fixture.Noon, Cause: "it died: OOMKilled"}
		}},
		plan.Queued: {db(), nothing},
	}
	for _, reason := range plan.Reasons() {
		require.Contains(t, examples, reason)
		e := exampleOf(examples[reason].guest)
		examples[reason].given(e)
		rows := report.TakeSurvey(e.Snapshot, fixture.Noon).Away
		if reason == plan.CannotEvacuate {
			rows = plan.Make(e.Snapshot, fixture.Noon, plan.Options{Request: state.Request{Evacuate: "b"}}).Skips
		}
		at := slices.IndexFunc(rows, func(row plan.Skip) bool { return row.Reason == reason })
		if assert.GreaterOrEqual(t, at, 0, "%s: %+v", reason, rows) {
			section := "### " + string(reason) + "\n\n> " + rows[at].Message + "\n\n" + rows[at].Remedy + "\n"
			assert.Contains(t, page(t, "reasons.md"), section)
		}
	}
}
