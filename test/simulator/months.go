package simulator

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// months is a second, simpler simulation: only the record of homes, with no fault of failback's own, but over
// weeks of a site's life. It keeps each home by the table in docs/homes.md, as the people who act there mean it.
type months struct {
	random *rand.Rand
	now    time.Time
	nodes  map[string]*corev1.Node
	// troubledAt is when a node was last not well, and goneAt and machineOf describe the deleted ones.
	troubledAt, goneAt map[string]time.Time
	machineOf          map[string]string
	vms                []*resident
	record             *homes.Record
	watchedSince       time.Time
	off                bool
	serial             int
	tally              Tally
}

// resident is a VM of that site.
type resident struct {
	home.VMI
	trail        home.Trail
	home         string
	outOfScopeAt time.Time
	// awayWhenOff says that it was away when rememberHomes was turned off.
	awayWhenOff bool
}

const aWeek = 7 * 24 * time.Hour

// RunMonths simulates one seed, and returns the first home that the record has wrong.
func RunMonths(seed uint64) (Tally, error) {
	m := &months{
		random: rand.New(rand.NewPCG(seed, 1)), now: fixture.Noon, record: homes.New(), tally: Tally{},
		nodes: map[string]*corev1.Node{}, troubledAt: map[string]time.Time{}, goneAt: map[string]time.Time{}, machineOf: map[string]string{},
	}
	for range 4 {
		m.join(m.name())
	}
	for range 4 {
		vm := &resident{VMI: home.VMI{Owner: types.UID(m.name())}}
		m.start(vm, m.someNode())
		vm.home, m.vms = vm.Node, append(m.vms, vm)
	}
	acts := []func(*resident){m.migrateByHand, m.balance, m.update, m.restart, m.bringHome, m.bringHome, m.drain, m.replace, m.rescope, m.toggle, m.setAffinity, m.rehome}
	for step := range 60 {
		m.pass()
		for _, vm := range m.vms {
			if recorded := m.record.VMs[homes.KeyOf(vm.Owner)]; recorded.Home != vm.home {
				return m.tally, fmt.Errorf("after %d steps the home of %s is %s, but the record says %s (%s)", step, vm.Owner, vm.home, recorded.Home, recorded.Rule)
			}
		}
		m.now = m.now.Add(pick(m.random, time.Minute, time.Minute, time.Hour, 3*24*time.Hour))
		m.pass()
		m.now = m.now.Add(time.Minute)
		pick(m.random, acts...)(pick(m.random, m.vms...))
	}
	return m.tally, nil
}

func (m *months) name() string {
	m.serial++
	return strconv.Itoa(m.serial)
}

func (m *months) join(machine string) string {
	node := fixture.Node(m.name(), fixture.Yesterday)
	node.Status.NodeInfo.SystemUUID, m.nodes[node.Name], m.machineOf[node.Name] = machine, node, machine
	return node.Name
}

func (m *months) someNode(but ...string) string {
	return pick(m.random, sets.List(sets.KeySet(m.nodes).Delete(but...))...)
}

func (m *months) start(vm *resident, node string) {
	vm.Instance, vm.Node, vm.Created = state.Key(m.name()), node, m.now.Unix()
	vm.trail = home.Trail{Node: node, Instance: vm.Instance, Affinity: vm.trail.Affinity}
}

// migrate keeps five migrations, as KubeVirt does.
func (m *months) migrate(vm *resident, to string, by home.Asker) {
	vm.trail.Hops = append(vm.trail.Hops[max(0, len(vm.trail.Hops)-4):], home.Hop{From: vm.Node, To: to, At: m.now, By: by})
	vm.Node, vm.trail.Node, vm.Generation = to, to, vm.Generation+1
}

func (m *months) watches(vm *resident) bool { return !m.off && vm.outOfScopeAt.IsZero() }

func (m *months) migrateByHand(vm *resident) { m.moveOnPurpose(vm, home.Someone, true) }

func (m *months) balance(vm *resident) {
	m.moveOnPurpose(vm, home.AnEviction, m.now.Sub(m.troubledAt[vm.Node]) > 10*time.Minute)
}

func (m *months) moveOnPurpose(vm *resident, by home.Asker, counts bool) {
	if !m.watches(vm) {
		return
	}
	wasHome := vm.Node == vm.home
	m.migrate(vm, m.someNode(vm.Node), by)
	if wasHome && counts {
		vm.home = vm.Node
	}
}

func (m *months) update(vm *resident) { m.migrate(vm, m.someNode(vm.Node), home.KubeVirt) }

func (m *months) restart(vm *resident) { m.start(vm, m.someNode()) }

func (m *months) bringHome(vm *resident) {
	if m.watches(vm) && m.nodes[vm.home] != nil && vm.Node != vm.home {
		m.migrate(vm, vm.home, home.Failback)
	}
}

func (m *months) drain(vm *resident) {
	if m.off {
		return
	}
	node := m.nodes[vm.Node]
	node.Spec.Unschedulable = true
	m.pass()
	m.now = m.now.Add(time.Minute)
	for _, other := range m.vms {
		if other.Node == node.Name && m.watches(other) {
			m.migrate(other, m.someNode(node.Name), pick(m.random, home.Someone, home.AnEviction))
		}
	}
	node.Spec.Unschedulable, m.troubledAt[node.Name] = false, m.now
}

// replace deletes a node. The same machine joins under a new name, or another one does.
func (m *months) replace(vm *resident) {
	old, sameMachine := vm.Node, m.random.IntN(2) == 0
	if slices.ContainsFunc(m.vms, func(other *resident) bool { return !m.watches(other) }) {
		return
	}
	delete(m.nodes, old)
	m.goneAt[old] = m.now
	successor := m.join(map[bool]string{true: m.machineOf[old], false: m.name()}[sameMachine])
	for _, other := range m.vms {
		if other.Node == old {
			m.start(other, m.someNode())
		}
		if other.home == old && sameMachine {
			other.home = successor
		}
	}
}

func (m *months) rescope(vm *resident) {
	switch {
	case m.off:
	case vm.outOfScopeAt.IsZero():
		vm.outOfScopeAt = m.now
	case m.now.Sub(vm.outOfScopeAt) >= aWeek:
		vm.home, vm.outOfScopeAt = vm.Node, time.Time{}
	default:
		vm.outOfScopeAt = time.Time{}
	}
}

func (m *months) toggle(*resident) {
	if slices.ContainsFunc(m.vms, func(vm *resident) bool { return !vm.outOfScopeAt.IsZero() }) {
		return
	}
	m.off, m.record.Off, m.watchedSince = !m.off, true, time.Time{}
	for _, vm := range m.vms {
		if m.off {
			vm.awayWhenOff = vm.Node != vm.home
		} else if !vm.awayWhenOff {
			vm.home = vm.Node
		}
	}
}

// setAffinity has failback take the VM to a node that its affinity names, and then clears that again.
func (m *months) setAffinity(vm *resident) {
	if !m.watches(vm) || m.nodes[vm.home] == nil {
		return
	}
	to := m.someNode(vm.Node)
	vm.trail.Affinity = fixture.Prefer(to)
	m.migrate(vm, to, home.Failback)
	m.pass()
	vm.home, vm.trail.Affinity = to, nil
}

func (m *months) rehome(vm *resident) {
	if !m.watches(vm) {
		return
	}
	to, place := m.someNode(), snapshot.Placement{Node: vm.Node, Owner: snapshot.Owner{UID: vm.Owner}, Affinity: home.Ranking{}}
	orders, _ := home.Rehoming(&snapshot.Snapshot{Nodes: m.nodes}, []snapshot.Placement{place}, "", "", to) // With an error there is no order, and the check fails.
	orders.Apply(m.record, m.now)
	vm.home = to
}

func (m *months) pass() {
	if m.off {
		return
	}
	view := home.View{Nodes: m.nodes, WatchedSince: m.watchedSince, Owners: map[state.Key]home.Owner{}, VMIs: map[state.Key]home.VMI{}, Trails: map[state.Key]home.Trail{}}
	for _, vm := range m.vms {
		if gone, isGone := m.goneAt[vm.home]; isGone && m.watches(vm) && m.now.Sub(gone) >= aWeek {
			vm.home = vm.Node
		}
		key := homes.KeyOf(vm.Owner)
		view.Owners[key], view.VMIs[key], view.Trails[key] = home.Owner{UID: vm.Owner, OutOfScope: !m.watches(vm)}, vm.VMI, vm.trail
	}
	home.Judge(m.record, view, m.now).Apply(m.record)
	m.watchedSince = cmp.Or(m.watchedSince, m.now)
	for _, vm := range m.record.VMs {
		m.tally[string(vm.Rule)]++
	}
}
