package plan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

const hostname, zone = corev1.LabelHostname, corev1.LabelTopologyZone

type spec = virtv1.VirtualMachineInstanceSpec

// scene is one guest, named x, that runs on b and prefers a. Nodes a and c share a zone.
type scene struct {
	*snapshot.Snapshot
	a    *corev1.Node
	vmi  *virtv1.VirtualMachineInstance
	pod  *corev1.Pod
	work *home.Workload
}

func newScene(guest *fixture.Guest) scene {
	s := fixture.Site(guest.Away("b").Objects()...)
	s.Nodes["a"].Labels[zone], s.Nodes["b"].Labels[zone], s.Nodes["c"].Labels[zone] = "east", "west", "east"
	w := home.Away(s)[0]
	return scene{s, s.Nodes["a"], w.VMI, w.Pod, w}
}

// outcome is a move's method or a skip's reason, with a part of its message.
type outcome[T ~string] struct {
	guest *fixture.Guest
	given func(scene)
	want  T
	says  string
}

func (o outcome[T]) plan() plan.Plan {
	s := newScene(o.guest)
	if o.given != nil {
		o.given(s)
	}
	return plan.Make(s.Snapshot, fixture.Noon, plan.Options{})
}

type skips map[string]outcome[plan.Reason]

func (cases skips) run(t *testing.T) {
	t.Helper()
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			p := tc.plan()
			require.Empty(t, p.Moves)
			require.Len(t, p.Skips, 1)
			assert.Equal(t, tc.want, p.Skips[0].Reason, p.Skips[0].Message)
			assert.Contains(t, p.Skips[0].Message, tc.says)
			assert.NotEmpty(t, p.Skips[0].Remedy)
		})
	}
}

type moving map[string]outcome[state.Method]

func (cases moving) run(t *testing.T) {
	t.Helper()
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			p := tc.plan()
			require.Empty(t, p.Skips)
			require.Len(t, p.Moves, 1)
			assert.Equal(t, state.Trip{Namespace: fixture.Namespace, Name: p.Moves[0].Name, From: "b", To: "a", Method: tc.want}, p.Moves[0].Trip)
		})
	}
}

func vm() *fixture.Guest          { return fixture.VM("x") }
func restartable() *fixture.Guest { return vm().Restartable() }

func allowRestarts(s scene) { s.Add(fixture.Config("method", "migrate-or-restart")) }

func taint(effect corev1.TaintEffect) func(scene) {
	return func(s scene) { s.a.Spec.Taints = []corev1.Taint{{Key: "repair", Effect: effect}} }
}

func pause(s scene) {
	s.vmi.Status.Conditions = append(s.vmi.Status.Conditions, virtv1.VirtualMachineInstanceCondition{Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue})
}

func aimedAtB(labels map[string]string) func(scene) {
	return func(s scene) {
		m := fixture.Migrated("m", "x", fixture.Yesterday)
		m.Labels, m.Spec.AddedNodeSelector = labels, map[string]string{hostname: "b"}
		pod := fixture.MigrationTarget(s.vmi, m, s.pod, s.Nodes["b"])
		pod.Name, pod.Spec.NodeName, pod.Status = s.pod.Name, "b", s.pod.Status
		s.Add(m, pod)
	}
}

func budget(name string, allowed int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: fixture.Namespace, Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: allowed},
	}
}

func longhorn(robustness string, more ...metav1.Object) func(scene) {
	return func(s scene) {
		claim, pv := fixture.Volume("disk", snapshot.LonghornDriver, corev1.ReadWriteMany)
		volume := &snapshot.LonghornVolume{ObjectMeta: metav1.ObjectMeta{Name: pv.Spec.CSI.VolumeHandle}}
		volume.Status.State, volume.Status.Robustness = "attached", robustness
		s.Add(append([]metav1.Object{claim, pv, volume, fixture.CSINode("a", snapshot.LonghornDriver)}, more...)...)
	}
}

var (
	hostDisk      = virtv1.VolumeSource{HostDisk: &virtv1.HostDisk{Path: "/disk"}}
	containerDisk = virtv1.VolumeSource{ContainerDisk: &virtv1.ContainerDiskSource{Image: "os"}}
)

func TestAVMThatMayNotMove(t *testing.T) {
	now := &metav1.Time{Time: fixture.Noon}
	skips{
		"never on the VMI": {vm(), func(s scene) { s.vmi.Annotations[names.Method] = "never" }, plan.OptedOut, "never"},
		"never on the owner beats consent": {restartable(), func(s scene) {
			s.work.VM.Annotations = map[string]string{names.Method: "never"}
		}, plan.OptedOut, "never"},
		"never on the template": {vm(), func(s scene) {
			s.work.Template().ObjectMeta.Annotations = map[string]string{names.Method: "never"}
		}, plan.OptedOut, "on its template"},
		"prefer-no-eviction": {vm().Annotate(names.PreferNoEvict, ""), nil, plan.OptedOut, "prefer-no-eviction"},
		"evict false":        {vm(), func(s scene) { s.pod.Annotations[names.Evict] = "false" }, plan.OptedOut, "false"},
		"still starting":     {vm(), func(s scene) { s.vmi.Status.Phase = virtv1.Scheduled }, plan.NotRunning, "Scheduled"},
		"being deleted":      {vm(), func(s scene) { s.vmi.DeletionTimestamp = now }, plan.NotRunning, "deleted"},
		"its pod is going":   {vm(), func(s scene) { s.pod.DeletionTimestamp = now }, plan.NotRunning, "pod is being deleted"},
		"its node is down":   {vm(), func(s scene) { s.Nodes["b"].Status.Conditions = nil }, plan.NotRunning, "b is down"},
		"its node is gone":   {vm(), func(s scene) { delete(s.Nodes, "b") }, plan.NotRunning, "b is down"},
		"it has no pod":      {vm(), func(s scene) { clear(s.Pods) }, plan.NotRunning, "no launcher pod"},
		"another run is moving it": {vm(), func(s scene) {
			s.State.InFlight = []state.Move{{Trip: state.Trip{Namespace: fixture.Namespace, Name: "x", To: "a"}, Kind: names.KindVMI}}
		}, plan.Migrating, "failback is moving it to a"},
		"a queued migration":   {vm(), func(s scene) { s.Add(fixture.Migration("m", "x")) }, plan.Migrating, "m has not finished"},
		"its pod is refused":   {vm(), func(s scene) { fixture.MarkRefused(s.vmi, "no PriorityClass") }, plan.NotRunning, "Pending: no PriorityClass"},
		"aimed by hand":        {vm(), aimedAtB(nil), plan.PinnedByHand, "aimed it at b"},
		"its pod is unstamped": {vm(), func(s scene) { delete(s.pod.Annotations, names.Evict) }, plan.NotStamped, "virt-launcher-x"},
		"an old KubeVirt":      {restartable().With(func(s *spec) { s.Domain.Devices.Interfaces = nil }), func(s scene) { s.CannotAim = true }, plan.NeedsRestart, "upgrade KubeVirt"},
		"an unreadable CRD":    {vm(), func(s scene) { s.Parts.MigrationCRD = snapshot.Failed("forbidden") }, plan.HomeNotReady, "forbidden"},
	}.run(t)
}

func TestNoVMIsLostToARestart(t *testing.T) {
	skips{
		"no consent":                {vm().Bridged(), nil, plan.NeedsRestart, "InterfaceNotLiveMigratable"},
		"consent would lose a disk": {vm().Bridged().Disk("d", containerDisk), nil, plan.NeedsRestart, "written to containerDisk d"},
		"its own method forbids":    {vm().Bridged().Annotate(names.Method, "migrate"), allowRestarts, plan.NeedsRestart, "no restart"},
		"annotations disagree":      {restartable(), func(s scene) { s.vmi.Annotations[names.Method] = "migrate" }, plan.NeedsRestart, "no restart"},
		"a bare VMI":                {fixture.VMI("x").Restartable(), nil, plan.WouldNotReturn, "no VirtualMachine"},
		"Once":                      {restartable().RunStrategy(virtv1.RunStrategyOnce), nil, plan.WouldNotReturn, "Once"},
		"a paused replica set":      {fixture.VMIRS("x").Restartable(), func(s scene) { s.work.VMIRS.Spec.Paused = true }, plan.WouldNotReturn, "paused"},
		"scaled to zero":            {fixture.VMIRS("x").Restartable().Replicas(0), nil, plan.WouldNotReturn, "zero"},
		"a namesake of its owner":   {restartable(), func(s scene) { s.work.VM.UID = "other" }, plan.WouldNotReturn, "no VirtualMachine"},
		"its owner is going":        {restartable(), func(s scene) { s.work.VM.DeletionTimestamp = &metav1.Time{} }, plan.WouldNotReturn, "being deleted"},
		"a paused guest":            {restartable(), pause, plan.WouldLoseData, "paused"},
		"a hostDisk":                {fixture.VMIRS("x").Disk("d", hostDisk), allowRestarts, plan.WouldLoseData, "hostDisk d"},
		"a containerDisk":           {vm().Bridged().Disk("d", containerDisk), allowRestarts, plan.WouldLoseData, "containerDisk d"},
		"an emptyDisk":              {vm().Bridged().Disk("d", virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}), allowRestarts, plan.WouldLoseData, "emptyDisk d"},
		"an ephemeral disk":         {vm().Bridged().Disk("d", virtv1.VolumeSource{Ephemeral: &virtv1.EphemeralVolumeSource{}}), allowRestarts, plan.WouldLoseData, "ephemeral"},
		"the cluster's strategy": {restartable(), func(s scene) {
			s.KubeVirt = &virtv1.KubeVirt{}
			s.KubeVirt.Spec.Configuration.EvictionStrategy = new(virtv1.EvictionStrategyExternal)
		}, plan.EvictionRefused, "External"},
		"it is not Ready": {restartable(), func(s scene) { fixture.MarkUnready(s.vmi) }, plan.Busy, "is not Ready"},
		"a sibling is not Ready": {fixture.VMIRS("x").Restartable(), func(s scene) {
			sibling := fixture.VMIRS("x").RunningOn("a", fixture.Noon).VMI
			fixture.MarkUnready(sibling)
			s.Add(sibling)
		}, plan.Busy, "sibling x-a"},
		"a sibling is missing": {fixture.VMIRS("x").Restartable().Replicas(3), nil, plan.Busy, "only 1 of 3"},
		"a VM of its pool is down": {restartable(), func(s scene) {
			fixture.JoinPool(s.work.VM)
			sibling := s.work.VM.DeepCopy()
			sibling.Name, sibling.Status.Conditions = "y", []virtv1.VirtualMachineCondition{{Type: virtv1.VirtualMachineReady, Status: corev1.ConditionFalse}}
			s.Add(sibling)
		}, plan.Busy, "sibling y"},
		"a restarted VM was not read": {restartable(), func(s scene) { s.State.Down, s.Parts.Down = []state.Move{{}}, snapshot.Part{} }, plan.RestartsHalted, "not read"},
		"a spent budget":              {restartable(), func(s scene) { s.Add(budget("keep", 0)) }, plan.EvictionRefused, "keep"},
		"two budgets":                 {restartable(), func(s scene) { s.Add(budget("one", 1), budget("two", 1)) }, plan.EvictionRefused, "one, two"},
	}.run(t)
}

func TestNoVMMovesUnlessHomeCanTakeIt(t *testing.T) {
	neighbour := func(node string, edit func(*corev1.Pod)) func(scene) {
		return func(s scene) {
			pod := fixture.Pod("other", node, "1Mi")
			edit(pod)
			s.Add(pod)
		}
	}
	port := []corev1.ContainerPort{{HostPort: 80}}
	skips{
		"cordoned":              {vm(), func(s scene) { s.a.Spec.Unschedulable = true }, plan.HomeNotReady, "gate Cordoned"},
		"tainted":               {vm(), taint(corev1.TaintEffectNoSchedule), plan.HomeUnsuitable, "repair"},
		"a soft taint, restart": {restartable(), taint(corev1.TaintEffectPreferNoSchedule), plan.HomeUnsuitable, "repair"},
		"its own selector":      {vm().With(func(s *spec) { s.NodeSelector = map[string]string{zone: "west"} }), nil, plan.HomeUnsuitable, "west"},
		"KubeVirt's selector":   {vm(), func(s scene) { s.a.Labels[corev1.LabelArchStable] = "arm64" }, plan.HomeUnsuitable, "amd64"},
		"an obsolete CPU":       {vm(), func(s scene) { s.a.Labels[virtv1.NodeHostModelIsObsoleteLabel] = "true" }, plan.HomeUnsuitable, "obsolete"},
		"the template's selector, restart": {restartable(), func(s scene) {
			s.work.Template().Spec.NodeSelector = map[string]string{zone: "west"}
		}, plan.HomeUnsuitable, "west"},
		"its anti-affinity": {vm().With(func(s *spec) { s.Affinity.PodAntiAffinity = fixture.Avoid("other", zone) }),
			neighbour("c", func(*corev1.Pod) {}), plan.HomeUnsuitable, "away from apps/other"},
		"another's anti-affinity": {vm(), neighbour("c", func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: fixture.Avoid("x", zone)}
		}), plan.HomeUnsuitable, "of apps/other"},
		"its affinity": {vm().With(attractedTo("other", zone)), neighbour("b", func(*corev1.Pod) {}), plan.HomeUnsuitable, "pod affinity"},
		"topology spread": {restartable().With(func(s *spec) {
			s.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: zone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: fixture.Near("x", "").LabelSelector,
			}}
		}), neighbour("c", func(p *corev1.Pod) { p.Labels["app"] = "x" }), plan.HomeUnsuitable, "skew of 2"},
		"a replica that avoids its old self": {fixture.VMIRS("x").Restartable().With(func(s *spec) { s.Affinity.PodAntiAffinity = fixture.Avoid("x", zone) }),
			func(s scene) { s.Nodes["b"].Labels[zone] = "east" }, plan.HomeUnsuitable, "away from"},
		"dynamic resource claims":        {vm(), func(s scene) { s.pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }, plan.HomeUnsuitable, "resource claims"},
		"a hostname that two nodes have": {vm(), func(s scene) { s.Nodes["c"].Labels[hostname], s.Nodes["c"].Spec.Unschedulable = "a", true }, plan.HomeUnsuitable, "label of its own"},
		"a host port": {vm(), func(s scene) {
			s.pod.Spec.Containers[0].Ports = port
			neighbour("a", func(p *corev1.Pod) { p.Spec.Containers[0].Ports = port })(s)
		}, plan.HomeUnsuitable, "80/TCP"},
		"a volume elsewhere": {vm().Claim("disk"), func(s scene) {
			longhorn("healthy")(s)
			s.Volumes["disk"].Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{fixture.Weigh("b", 1).Preference}}}
		}, plan.HomeUnsuitable, "cannot be reached"},
		"no CSI driver": {vm().Claim("disk"), longhorn("healthy", fixture.CSINode("a", "other")), plan.HomeUnsuitable, "not registered"},
		"a newer CPU":   {vm(), func(s scene) { fixture.SetCPU(s.Nodes["b"], "Icelake", "Skylake") }, plan.HomeUnsuitable, "Icelake"},

		"memory":    {vm(), func(s scene) { s.Add(fixture.Pod("big", "a", "63Gi")) }, plan.NoRoomAtHome, "memory is short by 325Mi"},
		"devices":   {vm(), func(s scene) { delete(s.a.Status.Allocatable, "devices.kubevirt.io/kvm") }, plan.NoRoomAtHome, "kvm is short by 1"},
		"pod count": {vm(), func(s scene) { s.a.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("0") }, plan.NoRoomAtHome, "pods is short by 1"},
		"a move in flight takes the room": {vm(), func(s scene) {
			s.State.InFlight = []state.Move{{Trip: state.Trip{Name: "other", To: "a"}, Footprint: state.Footprint{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("63Gi")}}}}
		}, plan.NoRoomAtHome, "memory"},

		"a close second": {restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", 51))), nil, plan.MightLandElsewhere, "might pick b"},
		"an equal that is on hold": {restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("c", 100))), func(s scene) {
			s.Nodes["c"].Annotations = map[string]string{names.Hold: ""}
		}, plan.MightLandElsewhere, "might pick c"},
	}.run(t)
}

func TestAVMThatMustWait(t *testing.T) {
	skips{
		"degraded":                 {vm().Claim("disk"), longhorn("degraded"), plan.VolumeNotHealthy, "handle-disk (claim disk) is degraded or rebuilding"},
		"faulted, even if allowed": {vm().Claim("disk"), longhorn("faulted", fixture.Config("allowDegradedVolumes", "true")), plan.VolumeNotHealthy, "faulted"},
		"unrated, though attached": {vm().Claim("disk"), longhorn("unknown"), plan.VolumeNotHealthy, "is unknown"},
		"an unreadable volume": {vm().Claim("disk"), func(s scene) {
			longhorn("healthy")(s)
			s.LonghornVolumes, s.Parts.LonghornVolumes = nil, snapshot.Failed("forbidden")
		}, plan.VolumeNotHealthy, "forbidden"},
		"migrated lately": {vm(), func(s scene) { s.Add(fixture.Migrated("m", "x", fixture.Noon.Add(-time.Minute))) }, plan.CoolingDown, "12:14:00Z"},
		"a replica under a new name": {fixture.VMIRS("x").Restartable(), func(s scene) {
			s.State.VMs.History[state.KeyOf(names.KindVMIRS, fixture.Namespace, "x")] = state.History{Ends: []int64{fixture.Noon.Unix()}, Failed: true}
		}, plan.CoolingDown, "last move failed"},
		"home just lost a restart": {restartable(), func(s scene) { s.State.Nodes["a"] = &state.Node{RestartFailedAt: fixture.Noon} }, plan.CoolingDown, "did not arrive"},
		"outside the window": {vm(), func(s scene) {
			s.Add(fixture.Config("window", "0 22 * * *", "windowDuration", "6h", "timeZone", "Europe/Berlin"))
		}, plan.OutsideWindow, "2030-01-15T22:00:00+01:00"},
	}.run(t)
}

func TestAVMThatMoves(t *testing.T) {
	cdrom := func(s *spec) { s.Domain.Devices.Disks[1].DiskDevice = virtv1.DiskDevice{CDRom: &virtv1.CDRomTarget{}} }
	moving{
		"it can migrate":            {guest: vm(), given: allowRestarts, want: state.Migrate},
		"a bare VMI that can":       {guest: fixture.VMI("x"), want: state.Migrate},
		"a paused guest that can":   {guest: vm(), given: pause, want: state.Migrate},
		"past a soft taint":         {guest: vm(), given: taint(corev1.TaintEffectPreferNoSchedule), want: state.Migrate},
		"after a migration of ours": {guest: vm(), given: aimedAtB(map[string]string{names.ManagedBy: names.ManagedByUs}), want: state.Migrate},
		"to a newer CPU":            {guest: vm(), given: func(s scene) { fixture.SetCPU(s.a, "Icelake", "Skylake") }, want: state.Migrate},
		"beside a close second":     {guest: vm().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", 90))), want: state.Migrate},
		"on a healthy volume":       {guest: vm().Claim("disk"), given: longhorn("healthy"), want: state.Migrate},
		"on a detached volume": {guest: vm().Claim("disk"), want: state.Migrate,
			given: both(longhorn("unknown"), func(s scene) { s.LonghornVolumes["handle-disk"].Status.State = "detached" })},
		"degraded, if allowed":            {guest: vm().Claim("disk"), given: longhorn("degraded", fixture.Config("allowDegradedVolumes", "yes")), want: state.Migrate},
		"as its cooldown ends":            {guest: vm(), given: func(s scene) { s.Add(fixture.Migrated("m", "x", fixture.Noon.Add(-15*time.Minute))) }, want: state.Migrate},
		"by the setting's consent":        {guest: vm().Bridged(), given: allowRestarts, want: state.Restart},
		"with consent to lose a disk":     {guest: restartable().Disk("d", hostDisk).Annotate(names.AllowDataLoss, "true"), want: state.Restart},
		"with a hostDisk CD-ROM":          {guest: vm().Disk("d", hostDisk).With(cdrom), given: allowRestarts, want: state.Restart},
		"a replica with a containerDisk":  {guest: fixture.VMIRS("x").Bridged().Disk("d", containerDisk), given: allowRestarts, want: state.Restart},
		"LiveMigrateIfPossible":           {guest: restartable().Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible), want: state.Restart},
		"within its budget":               {guest: restartable(), given: func(s scene) { s.Add(budget("keep", 1)) }, want: state.Restart},
		"beside a second of half weight":  {guest: restartable().Home("a", "b"), want: state.Restart},
		"from a newer CPU, by restarting": {guest: restartable(), given: func(s scene) { fixture.SetCPU(s.Nodes["b"], "Icelake", "Skylake") }, want: state.Restart},
	}.run(t)
}

// Each fault is added to all the later ones, and must win over them.
func TestTheFirstReasonIsGiven(t *testing.T) {
	s := newScene(restartable().Claim("disk"))
	longhorn("healthy")(s)
	for _, step := range []struct {
		want plan.Reason
		add  func(scene)
	}{
		{plan.OutsideWindow, func(s scene) { s.Add(fixture.Config("window", "@midnight", "windowDuration", "1h")) }},
		{plan.CoolingDown, func(s scene) { s.Add(fixture.Migrated("m", "x", fixture.Noon)) }},
		{plan.VolumeNotHealthy, longhorn("degraded")},
		{plan.MightLandElsewhere, func(s scene) {
			fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", 90))(&s.work.Template().Spec)
		}},
		{plan.NoRoomAtHome, func(s scene) { s.Add(fixture.Pod("big", "a", "64Gi")) }},
		{plan.HomeUnsuitable, taint(corev1.TaintEffectNoSchedule)},
		{plan.HomeNotReady, func(s scene) { s.a.Spec.Unschedulable = true }},
		{plan.EvictionRefused, func(s scene) { s.Add(budget("keep", 0)) }},
		{plan.PendingChanges, editTemplate(func(s *spec) { s.Hostname = "new" })},
		{plan.WouldLoseData, pause},
		{plan.WouldNotReturn, func(s scene) { s.work.VM.Spec.RunStrategy = new(virtv1.RunStrategyOnce) }},
		{plan.NeedsRestart, func(s scene) { s.vmi.Annotations[names.Method] = "migrate" }},
		{plan.NotStamped, func(s scene) { delete(s.pod.Annotations, names.Evict) }},
		{plan.PinnedByHand, both(aimedAtB(nil), func(s scene) { s.a.Spec.Unschedulable = false })},
		{plan.Migrating, func(s scene) { s.Add(fixture.Migration("next", "x")) }},
		{plan.NotRunning, func(s scene) { s.vmi.Status.Phase = virtv1.Failed }},
		{plan.OptedOut, func(s scene) { s.vmi.Annotations[names.Method] = "never" }},
	} {
		step.add(s)
		assert.Equal(t, string(step.want)+"=1", plan.Summary(plan.Make(s.Snapshot, fixture.Noon, plan.Options{}).Skips))
	}
}
