package remember_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/remember"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// scene is one VM that first started on a.
type scene struct {
	t      *testing.T
	record *homes.Record
	view   remember.View
	now    time.Time
	// arrival is what a fresh read of the VMI would find, and writes counts the verdicts that were worth one.
	arrival remember.Arrival
	writes  int
}

var key = homes.KeyOf("vm")

func newScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{t: t, record: homes.New(), now: fixture.Noon}
	s.view = remember.View{Nodes: map[string]remember.Node{}, VMIs: map[state.Key]remember.VMI{}, Owners: sets.New(key)}
	for _, name := range []string{"a", "b", "c"} {
		s.view.Nodes[name] = remember.Node{Node: fixture.Node(name, fixture.Yesterday)}
	}
	s.restart("a")
	s.judge()
	s.now, s.writes = s.now.Add(time.Hour), 0
	return s
}

func (s *scene) judge() {
	view := s.view
	verdict := remember.Judge(s.record, view, s.now)
	if len(verdict.Doubts) > 0 {
		view.Arrivals = map[state.Key]remember.Arrival{key: s.arrival}
		verdict = remember.Judge(s.record, view, s.now)
	}
	verdict.Apply(s.record)
	if verdict.Write {
		s.writes++
	}
}

func (s *scene) restart(node string) {
	s.now = s.now.Add(time.Second)
	instance := state.KeyOf(s.now.String())
	s.view.VMIs[key] = remember.VMI{Owner: key, Instance: instance, Node: node, Created: s.now.Unix()}
	s.arrival = remember.Arrival{Node: node, Instance: instance, At: s.now}
}

func (s *scene) migrate(node string, how remember.Arrival) {
	s.now = s.now.Add(time.Second)
	vmi := s.view.VMIs[key]
	vmi.Node = node
	how.Node, how.Instance, how.At, how.Migrated = node, vmi.Instance, s.now, true
	s.view.VMIs[key], s.arrival = vmi, how
}

func (s *scene) editHome(edit func(*corev1.Node)) {
	s.now = s.now.Add(time.Second)
	node := s.view.Nodes["a"].DeepCopy()
	edit(node)
	s.view.Nodes["a"] = s.view.Nodes["a"].Updated(node, s.now)
}

func (s *scene) setReady(status corev1.ConditionStatus) {
	s.editHome(func(n *corev1.Node) {
		n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = status, metav1.NewTime(s.now)
	})
}

// steps are what can happen, by name. "." is a pass of the leader, so without it the leader has missed the steps before.
var steps = map[string]func(*scene){
	".":        (*scene).judge,
	"cordon":   func(s *scene) { s.editHome(func(n *corev1.Node) { n.Spec.Unschedulable = true }) },
	"uncordon": func(s *scene) { s.editHome(func(n *corev1.Node) { n.Spec.Unschedulable = false }) },
	"fence": func(s *scene) {
		s.editHome(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService}} })
	},
	"reboot":    func(s *scene) { s.editHome(func(n *corev1.Node) { n.Status.NodeInfo.BootID += "+" }) },
	"down":      func(s *scene) { s.setReady(corev1.ConditionUnknown) },
	"up":        func(s *scene) { s.setReady(corev1.ConditionTrue) },
	"delete-a":  func(s *scene) { delete(s.view.Nodes, "a") },
	"stop":      func(s *scene) { delete(s.view.VMIs, key) },
	"delete-vm": func(s *scene) { delete(s.view.VMIs, key); s.view.Owners.Delete(key) },
	"start-a":   func(s *scene) { s.restart("a") },
	"start-b":   func(s *scene) { s.restart("b") },
	"start-c":   func(s *scene) { s.restart("c") },
	"migrate-a": func(s *scene) { s.migrate("a", remember.Arrival{}) },
	"migrate-b": func(s *scene) { s.migrate("b", remember.Arrival{}) },
	"evict-b":   func(s *scene) { s.migrate("b", remember.Arrival{Evacuation: true}) },
	"evict-c":   func(s *scene) { s.migrate("c", remember.Arrival{Evacuation: true}) },
	"aim-b":     func(s *scene) { s.migrate("b", remember.Arrival{Aimed: true}) },
	"aim-c":     func(s *scene) { s.migrate("c", remember.Arrival{Aimed: true}) },
	"stale":     func(s *scene) { s.arrival = remember.Arrival{Node: "c", Instance: "newer"} },
	"fail":      func(s *scene) { s.arrival.Ended = true },
	"minutes":   func(s *scene) { s.now = s.now.Add(5 * time.Minute) },
	"week":      func(s *scene) { s.now = s.now.Add(7 * 24 * time.Hour) },
}

func TestWhereHomeIs(t *testing.T) {
	for story, want := range map[string]struct {
		home   string
		cause  homes.Cause
		writes int
	}{
		"minutes . cordon . uncordon":               {"a", "", 0},
		"stop . start-a":                            {"a", "", 0},
		"cordon . evict-b":                          {"a", homes.Drained, 1},
		"cordon . start-b":                          {"a", homes.Drained, 1},
		"cordon . aim-b":                            {"a", homes.Drained, 1},
		"cordon evict-b uncordon":                   {"a", homes.Drained, 1},
		"cordon start-b uncordon":                   {"a", homes.Drained, 1},
		"cordon evict-b . reboot . uncordon":        {"a", homes.Drained, 1},
		"cordon evict-b . uncordon . migrate-a":     {"a", "", 2},
		"down":                                      {"a", homes.Down, 1},
		"down . start-b . up":                       {"a", homes.Down, 2},
		"down start-b up":                           {"a", homes.Down, 1},
		"down . up . minutes":                       {"a", "", 2},
		"down . up . migrate-b":                     {"b", "", 2},
		"down . up . minutes stale . start-b":       {"a", homes.Down, 2},
		"fence . start-b":                           {"a", homes.Fenced, 2},
		"reboot . stop . start-b":                   {"a", homes.Rebooted, 2},
		"reboot fail . minutes . minutes . start-b": {"a", homes.Rebooted, 2},
		"reboot fail . minutes . start-a":           {"a", "", 2},
		"reboot start-b":                            {"a", homes.Rebooted, 1},
		"reboot . start-a":                          {"a", "", 2},
		"start-b . down":                            {"a", homes.Down, 2},
		"start-b . minutes . down":                  {"b", "", 1},
		"migrate-b . reboot":                        {"b", "", 1},
		"evict-b . reboot":                          {"b", "", 1},
		"cordon . uncordon . evict-b":               {"b", "", 1},
		"migrate-b stale":                           {"a", "", 0},
		"stop . reboot . start-b":                   {"b", "", 1},
		"cordon evict-b . uncordon . evict-c":       {"a", homes.Drained, 1},
		"cordon evict-b . uncordon stop . start-c":  {"a", homes.Drained, 1},
		"cordon evict-b . aim-c":                    {"c", "", 2},
		"delete-vm":                                 {"", "", 1},
		"delete-a start-b . minutes":                {"a", homes.Deleted, 1},
		"delete-a start-b . week .":                 {"b", "", 3},
	} {
		t.Run(story, func(t *testing.T) {
			s := newScene(t)
			for step := range strings.FieldsSeq(story + " .") {
				steps[step](s)
			}
			vm := s.record.VMs[key]
			assert.Equal(t, want.home, vm.Home)
			assert.Equal(t, want.cause, ptr.Deref(vm.Away, homes.Absence{}).Cause)
			assert.Equal(t, want.writes, s.writes, "writes")
		})
	}
}

func TestTheNewerVMIOfAReplicaSetCounts(t *testing.T) {
	old, replacement := remember.VMI{Owner: key, Node: "b", Created: 1}, remember.VMI{Owner: key, Node: "a", Created: 2}
	for _, order := range [][]remember.VMI{{old, replacement}, {replacement, old}} {
		view := remember.View{VMIs: map[state.Key]remember.VMI{}, Owners: sets.New[state.Key]()}
		view.Offer(order[0])
		view.Offer(order[1])
		assert.Equal(t, replacement, view.VMIs[key])
	}
}
