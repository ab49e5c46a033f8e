package plan_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// swapped has p on b and q on a, each on the other's home.
func swapped(p, q *fixture.Guest) *snapshot.Snapshot {
	s := siteWith(p)
	s.Add(q.Home("b").Away("a").Objects()...)
	return s
}

func large(name, memory string) *fixture.Guest { return fixture.VM(name).Memory(memory) }

func TestMakingRoom(t *testing.T) {
	stuck := []string{"p NoRoomAtHome", "q NoRoomAtHome"}
	for name, c := range map[string]struct {
		p, q  *fixture.Guest
		given func(*snapshot.Snapshot)
		want  []string
		says  string
	}{
		"the smaller steps aside": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: []string{"q to c", "p to a", "q to b"}},
		"they repel each other":   {p: fixture.VM("p").With(avoiding("q")), q: fixture.VM("q"), want: []string{"p to c", "q to b", "p to a"}},
		"only one that migrates":  {p: large("p", "40Gi"), q: large("q", "30Gi").Restartable(), want: []string{"p to c", "q to b", "p to a"}},
		"the other needs consent": {p: large("p", "40Gi"), q: large("q", "30Gi").Bridged(), want: []string{"p NoRoomAtHome", "q NeedsRestart"}},
		"no spare room": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: stuck, says: "apps/p, apps/q are in each other's way, and no 3 detours",
			given: func(s *snapshot.Snapshot) { s.Add(fixture.Pod("full", "c", "40Gi")) }},
		"the third node is held": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: stuck,
			given: func(s *snapshot.Snapshot) { s.Nodes["c"].Annotations = map[string]string{names.Hold: ""} }},
		"it is turned off": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: stuck, says: "makeRoom is off",
			given: func(s *snapshot.Snapshot) { s.Settings.MakeRoom = false }},
		"one is resting": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: stuck,
			given: func(s *snapshot.Snapshot) { s.Add(fixture.Migrated("m", "p", fixture.Noon.Add(-time.Minute))) }},
		"waiting would do": {p: large("p", "20Gi"), q: large("q", "20Gi"), want: []string{"p NoRoomAtHome", "q NoRoomAtHome", "r CoolingDown"},
			given: func(s *snapshot.Snapshot) {
				s.Add(large("r", "30Gi").Home("c").Away("a").Objects()...)
				s.Add(fixture.Pod("on-b", "b", "30Gi"), fixture.Migrated("m", "r", fixture.Noon.Add(-time.Minute)))
			}},
		"another would take its home meanwhile": {p: large("p", "40Gi"), q: large("q", "35Gi"), want: append([]string{"first NoRoomAtHome"}, stuck...),
			given: func(s *snapshot.Snapshot) {
				s.Add(append(large("first", "35Gi").Home("b").Away("d").Objects(), fixture.Node("d", fixture.Yesterday))...)
			}},
		"a VM at home stays": {p: large("p", "40Gi"), q: large("q", "30Gi"), want: stuck,
			given: func(s *snapshot.Snapshot) { s.Add(large("r", "30Gi").Away("a").Objects()...) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := swapped(c.p, c.q)
			if c.given != nil {
				c.given(s)
			}
			assert.Equal(t, c.want, lines(s, plan.Options{}))
			if p := plan.Make(s, fixture.Noon, plan.Options{}); c.says != "" {
				assert.Contains(t, p.Skips[0].Message, c.says)
			} else if len(p.Moves) > 0 {
				assert.Equal(t, "apps/"+p.Moves[1].Name, p.Moves[0].MakesRoomFor)
			}
		})
	}
}

func TestADetourCostsNoCooldown(t *testing.T) {
	s, began := siteWith(fixture.VM("p")), fixture.Noon.Add(-time.Minute)
	s.Add(fixture.Migrated("detour", "p", began))
	assert.Equal(t, []string{"p CoolingDown"}, lines(s, plan.Options{}))
	id, _ := snapshot.HistoryID(s.VMIs[snapshot.Name{Namespace: fixture.Namespace, Name: "p"}])
	move := state.Move{Purpose: state.ForRoom, Key: id.Key, Subject: corev1.ObjectReference{UID: id.Owner}, StartedAt: began}
	s.State.InFlight = []state.Move{move}
	s.State.End(state.Run{}, move, state.Outcome{Result: state.Succeeded}, fixture.Noon)
	assert.Equal(t, []string{"p to a"}, lines(s, plan.Options{}))
}

func TestATangleThatIsTooLargeSaysSo(t *testing.T) {
	const nodes = 70
	s := fixture.Site()
	for i := range nodes {
		s.Add(fixture.Node(fmt.Sprint("n", i), fixture.Yesterday))
		s.Add(large(fmt.Sprint("vm", i), "40Gi").Home(fmt.Sprint("n", (i+1)%nodes)).Away(fmt.Sprint("n", i)).Objects()...)
	}
	p := plan.Make(s, fixture.Noon, plan.Options{})
	assert.Empty(t, p.Moves)
	assert.Contains(t, p.Skips[0].Message, "one of 70 VMs that compete for the same nodes, and failback looks for detours only among 64")
}

func TestAnEvacuation(t *testing.T) {
	evacuate := func(s *snapshot.Snapshot, request state.Request) []string {
		request.Evacuate = "b"
		return lines(s, plan.Options{Request: request})
	}
	resident := func(name string) *fixture.Guest { return fixture.VM(name).Home("b") }
	scratch := virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}
	s := siteWith(fixture.VM("away").Home("c"), resident("large").Memory("40Gi"), resident("bridged").Restartable(), resident("never").Annotate(names.Method, "never"),
		resident("careful").Bridged().Annotate(names.Method, "migrate"), resident("scratch").Bridged().Disk("d", scratch), resident("foreign").In("other"))
	s.Add(fixture.Pod("on-c", "c", "30Gi"), fixture.Migrated("m", "large", fixture.Noon.Add(-time.Minute)), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "other"}})
	assert.NotContains(t, evacuate(s, state.Request{}), "large to a", "the node is not cordoned")

	s.Nodes["b"].Spec.Unschedulable = true
	assert.Equal(t, []string{"large to a", "away to c", "bridged NeedsRestart", "careful NeedsRestart", "never OptedOut", "scratch NeedsRestart", "foreign CannotEvacuate"},
		evacuate(s, state.Request{}))
	assert.Equal(t, []string{"large to a", "away to c", "bridged to c", "careful NeedsRestart", "never OptedOut", "scratch WouldLoseData", "foreign CannotEvacuate"},
		evacuate(s, state.Request{AllowRestart: true}))
	assert.Contains(t, plan.Make(s, fixture.Noon, plan.Options{Request: state.Request{Evacuate: "b"}}).Skips[3].Remedy, "`failback evacuate b --allow-restart --allow-data-loss`")

	s.Nodes["a"].Annotations = map[string]string{names.Hold: ""}
	assert.Subset(t, evacuate(s, state.Request{AllowRestart: true}), []string{"large CannotEvacuate", "bridged MightLandElsewhere"})
}
