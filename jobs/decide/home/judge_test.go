package home_test

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

var key = homes.KeyOf("vm")

// scene is one VM that has started on a, and a leader that judges after each "." of a story.
type scene struct {
	record *homes.Record
	view   home.View
	trail  home.Trail
	now    time.Time
	starts int
	ended  []homes.Entry
	events []objects.Event
	writes int
}

func newScene() *scene {
	s := &scene{record: homes.New(), now: fixture.Noon}
	s.view = home.View{Nodes: map[string]*corev1.Node{}, VMIs: map[state.Key]home.VMI{}, Owners: map[state.Key]home.Owner{key: {UID: "vm", Name: snapshot.Name{Name: "vm"}}}}
	for _, name := range []string{"a", "b", "c"} {
		s.join(name, "machine-"+name)
	}
	s.start("a")
	s.judge()
	s.writes = 0
	return s
}

func (s *scene) join(name, machine string) {
	s.view.Nodes[name] = fixture.Node(name, fixture.Yesterday)
	s.view.Nodes[name].Status.NodeInfo.SystemUUID = machine
}

func (s *scene) judge() {
	view := s.view
	verdict := home.Judge(s.record, view, s.now)
	if len(verdict.Doubts) > 0 {
		view.Trails = map[state.Key]home.Trail{key: s.trail}
		verdict = home.Judge(s.record, view, s.now)
	}
	verdict.Apply(s.record)
	s.view.NodesChangedAt = time.Time{}
	s.view.WatchedSince, s.ended, s.events = cmp.Or(s.view.WatchedSince, s.now), append(s.ended, verdict.Ended...), append(s.events, verdict.Events...)
	if verdict.Write {
		s.writes++
	}
}

func (s *scene) start(node string) {
	s.starts++
	instance := state.Key(strconv.Itoa(s.starts))
	s.view.VMIs[key] = home.VMI{Owner: "vm", Instance: instance, Node: node, Created: s.now.Unix()}
	s.trail = home.Trail{Node: node, Instance: instance, Affinity: s.trail.Affinity}
}

func (s *scene) migrate(node string, by home.Asker) {
	vmi := s.view.VMIs[key]
	s.trail.Node, s.trail.Hops = node, append(s.trail.Hops, home.Hop{From: vmi.Node, To: node, At: s.now, By: by})
	vmi.Node, vmi.Generation = node, vmi.Generation+1
	s.view.VMIs[key] = vmi
}

func (s *scene) setReady(status corev1.ConditionStatus) {
	s.view.Nodes["a"].Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(s.now)}
}

func (s *scene) setScope(out bool) {
	owner := s.view.Owners[key]
	owner.OutOfScope = out
	s.view.Owners[key] = owner
}

func (s *scene) tell(story string) {
	for word := range strings.FieldsSeq(story) {
		s.now = s.now.Add(5 * time.Second)
		act, name, _ := strings.Cut(word, "-")
		node := s.view.Nodes[cmp.Or(name, "a")]
		if act == "taint" {
			s.view.NodesChangedAt = s.now
		}
		map[string]func(){
			".":        s.judge,
			"minutes":  func() { s.now = s.now.Add(4 * time.Minute) },
			"hour":     func() { s.now = s.now.Add(time.Hour) },
			"week":     func() { s.now = s.now.Add(7 * 24 * time.Hour) },
			"start":    func() { s.start(name) },
			"stop":     func() { delete(s.view.VMIs, key) },
			"migrate":  func() { s.migrate(name, home.Someone) },
			"evict":    func() { s.migrate(name, home.AnEviction) },
			"update":   func() { s.migrate(name, home.KubeVirt) },
			"failback": func() { s.migrate(name, home.Failback) },
			"untraced": func() { s.trail.Hops = nil },
			"stale":    func() { s.trail.Node = "elsewhere" },
			"cordon":   func() { node.Spec.Unschedulable = true },
			"uncordon": func() { node.Spec.Unschedulable = false },
			"taint":    func() { node.Spec.Taints = []corev1.Taint{{Key: "kubevirt.io/drain"}} },
			"fence":    func() { node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} },
			"untaint":  func() { node.Spec.Taints = nil },
			"pressure": func() {
				node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionTrue})
			},
			"down":    func() { s.setReady(corev1.ConditionUnknown) },
			"up":      func() { s.setReady(corev1.ConditionTrue) },
			"reboot":  func() { node.Status.NodeInfo.BootID += "+" },
			"delete":  func() { delete(s.view.Nodes, name) },
			"join":    func() { s.join(name, "another") },
			"clone":   func() { s.join(name, "machine-a") },
			"leader":  func() { s.view.WatchedSince = time.Time{} },
			"off":     func() { s.record.Off = true },
			"unlabel": func() { s.setScope(true) },
			"label":   func() { s.setScope(false) },
			"forget": func() {
				place := snapshot.Placement{Owner: snapshot.Owner{UID: "vm"}, Node: s.view.VMIs[key].Node}
				home.Forgetting(&snapshot.Snapshot{Homes: s.record}, []snapshot.Placement{place}).Apply(s.record, s.now)
			},
			"prefer": func() {
				s.trail.Affinity = fixture.Prefer(name)
				term := &home.Terms(s.trail.Affinity)[0].Preference.MatchExpressions[0]
				term.Values = append(term.Values, "b")
			},
		}[act]()
	}
	s.judge()
}

func TestAHomeChangesOnlyByARule(t *testing.T) {
	for story, want := range map[string]struct {
		home string
		rule homes.Rule
	}{
		"migrate-b":                  {"b", homes.Migrated},
		"evict-b":                    {"b", homes.Migrated},
		"migrate-b migrate-c":        {"c", homes.Migrated},
		"migrate-b cordon":           {"b", homes.Migrated},
		"migrate-b cordon-b evict-c": {"b", homes.Migrated},
		"cordon . evict-b . uncordon . failback-a . week . migrate-c": {"c", homes.Migrated},
		"stop forget . start-b":            {"b", homes.FirstStart},
		"leader migrate-b":                 {"b", homes.Migrated},
		"cordon . uncordon . migrate-b":    {"b", homes.Migrated},
		"cordon . uncordon . hour evict-b": {"b", homes.Migrated},
		"update-b . failback-a migrate-b":  {"b", homes.Migrated},
		"migrate-b . reboot-b start-c":     {"b", homes.Migrated},
		"start-b . delete-a . clone-d":     {"d", homes.Replaced},
		"stop delete-a clone-d":            {"d", homes.Replaced},
		"down . clone-d . delete-a":        {"d", homes.Replaced},
		"start-b delete-a . week":          {"b", homes.LongGone},
		"unlabel . start-b week label":     {"b", homes.OutOfScope},
		"off start-b":                      {"b", homes.TurnedOn},
		"prefer-c failback-b":              {"b", homes.ByAffinity},
	} {
		s := newScene()
		s.tell(story)
		vm := s.record.VMs[key]
		assert.Equal(t, want.home, vm.Home, story)
		assert.Equal(t, want.rule, vm.Rule, story)
		assert.Equal(t, "a", vm.Previous, story)
		if assert.Len(t, s.events, 1, story) {
			assert.Equal(t, "HomeChanged", s.events[0].Reason)
			assert.Contains(t, s.events[0].Message, "is now "+want.home+", and was a: "+vm.Because())
		}
	}
}

func TestNothingElseChangesAHome(t *testing.T) {
	for story, cause := range map[string]health.Cause{
		"cordon . evict-b":                           health.Drained,
		"cordon . migrate-b":                         health.Drained,
		"cordon . start-b":                           health.Drained,
		"cordon . migrate-b uncordon":                health.Drained,
		"cordon . uncordon . minutes evict-b":        health.Drained,
		"cordon . evict-b reboot uncordon":           health.Drained,
		"taint . evict-b . untaint":                  health.Tainted,
		"pressure . evict-b":                         health.Pressure,
		"fence . start-b":                            health.Fenced,
		"down . start-b . up":                        health.Down,
		"down start-b up":                            health.Down,
		"start-b . down":                             health.Down,
		"reboot . minutes . minutes . start-b":       health.Rebooted,
		"stop . cordon . start-b . uncordon":         health.Drained,
		"stop . hour . start-b":                      homes.Restarted,
		"start-b":                                    homes.Restarted,
		"update-b":                                   homes.Moved,
		"failback-b":                                 homes.Moved,
		"migrate-b untraced":                         homes.Moved,
		"leader cordon evict-b uncordon":             homes.Moved,
		"leader cordon migrate-b":                    health.Drained,
		"cordon . evict-b . uncordon . migrate-c":    health.Drained,
		"cordon . evict-b . uncordon stop . start-c": health.Drained,
		"cordon . evict-b . unlabel . label":         health.Drained,
		"cordon . evict-b . off migrate-c":           health.Drained,
		"delete-a . start-b . hour":                  health.Deleted,
		"start-b . delete-a . join-d":                homes.Restarted,
		"start-b . delete-a . clone-d clone-e":       homes.Restarted,
		"clone-d . start-b . delete-a":               homes.Restarted,
		"prefer-a start-b":                           homes.Restarted,
		"cordon . evict-b . uncordon . failback-a . week . update-c":           homes.Moved,
		"cordon . migrate-b . uncordon . failback-a . week . cordon . evict-c": health.Drained,
		"cordon . migrate-b week uncordon . week leader":                       health.Drained,
		"taint migrate-b minutes":                                              health.Tainted,
		"migrate-b stale":                                                      "",
	} {
		s := newScene()
		s.tell(story)
		vm := s.record.VMs[key]
		assert.Equal(t, "a", vm.Home, story)
		assert.Equal(t, cause, ptr.Deref(vm.Away, homes.Absence{}).Cause, story)
		assert.Equal(t, cause != "", s.record.Nodes["a"].Departures > 0, story)
		assert.Empty(t, s.events, story)
	}
}

func TestTheNodeWhereItRunsStandsInForAHomeThatIsGone(t *testing.T) {
	s := newScene()
	s.tell("start-b delete-a . cordon-b . evict-c")
	standIn := s.record.VMs[key].Current()
	assert.Equal(t, "b", standIn.Home)
	require.NotNil(t, standIn.Away)
	assert.Equal(t, health.Drained, standIn.Away.Cause)
	assert.Positive(t, s.record.Nodes["b"].Departures)
	s.tell("join-a")
	assert.Equal(t, "a", s.record.VMs[key].Current().Home)
}

func TestEachAbsenceIsLogged(t *testing.T) {
	for story, want := range map[string]string{
		"cordon . evict-b . hour uncordon . failback-a":               "drained migration, down 0s, away 1h0m25s",
		"down . minutes start-b . up reboot . hour failback-a":        "down migration, down 4m20s, away 1h4m45s",
		"down . minutes up reboot . start-a":                          "rebooted restart, down 4m30s, away 4m30s",
		"cordon . start-b . uncordon . start-a":                       "drained restart, down 5s, away 20s",
		"cordon . evict-b . forget":                                   "drained new-home, down 0s, away 10s",
		"reboot . start-a . minutes start-a":                          "rebooted restart, down 11s, away 11s",
		"reboot . start-a . minutes down . start-b . up . failback-a": "rebooted restart, down 11s, away 11s; down migration, down 15s, away 30s",
		"down . up . hour start-a":                                    "",
		"stop . hour . reboot . start-a":                              "",
	} {
		s := newScene()
		s.tell(story)
		var got []string
		for _, e := range s.ended {
			got = append(got, fmt.Sprintf("%s %s, down %s, away %s", e.Cause, e.How, time.Duration(e.DownSeconds)*time.Second, e.Back.Sub(e.Left)))
		}
		assert.Equal(t, want, strings.Join(got, "; "), story)
		assert.Nil(t, s.record.VMs[key].Away, story)
	}
}

func TestNothingIsWrittenWhileNothingMoves(t *testing.T) {
	s := newScene()
	s.tell("cordon . evict-b . uncordon")
	s.writes = 0
	s.tell(". hour . leader . week")
	assert.Zero(t, s.writes)
	s.view.BootWatch = map[string]*state.Node{"c": {Account: health.Account{Troubles: []health.Period{{Cause: health.Rebooted, From: s.now}}}}}
	s.tell(".")
	s.writes = 0
	s.tell(". . minutes")
	assert.Zero(t, s.writes)
}

func TestAStartThatGetsNoNodeIsNotedUntilOneDoes(t *testing.T) {
	s := newScene()
	s.tell("start- . start-")
	assert.Equal(t, state.Key("2"), s.record.VMs[key].Starting)
	s.tell("start-b")
	assert.Empty(t, s.record.VMs[key].Starting)
}

func TestADeletedVMIsForgotten(t *testing.T) {
	s := newScene()
	clear(s.view.Owners)
	s.tell("stop hour")
	assert.Empty(t, s.record.VMs)
}

func TestTheNewestVMIOfASetCounts(t *testing.T) {
	old, replacement := home.VMI{Owner: "vm", Node: "b", Created: 1}, home.VMI{Owner: "vm", Node: "a", Created: 2}
	for _, order := range [][]home.VMI{{old, replacement}, {replacement, old}} {
		view := home.View{VMIs: map[state.Key]home.VMI{}}
		view.Offer(order[0])
		view.Offer(order[1])
		assert.Equal(t, replacement, view.VMIs[key])
	}
}

func TestAVMThatIsInSightAgainIsOwedAgain(t *testing.T) {
	for _, story := range []string{"off", "unlabel . label", "stop . start-b"} {
		s := newScene()
		s.tell("cordon . evict-b . uncordon")
		before := s.record.Nodes["a"].Departures
		s.tell(story)
		assert.Greater(t, s.record.Nodes["a"].Departures, before, story)
	}
}

func TestRehomeRefusesANodeThatTheAffinityOutranks(t *testing.T) {
	guest := fixture.VM("x").With(fixture.PreferZone("east")).Away("c")
	s := fixture.Site(guest.Objects()...)
	s.Nodes["a"].Labels[corev1.LabelTopologyZone], s.Nodes["c"].Labels[corev1.LabelTopologyZone] = "east", "east"
	fixture.Remember(s, guest, "a")
	_, err := home.Rehoming(s, home.Placements(s), "", "a", "b")
	assert.ErrorContains(t, err, "prefers other nodes to b")
}
