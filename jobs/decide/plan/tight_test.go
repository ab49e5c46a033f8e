package plan_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

var tightClusters = flag.Int("tight", 150, "How many tight clusters of each kind to generate")

// tight is a cluster that is 65 to 85% full, in whole GiB, which the searches of this file solve by brute force.
type tight struct {
	nodes int
	vms   []tightVM
}

// tightVM repels the other VMs of its group, unless that is 0.
type tightVM struct{ size, home, group int }

// places holds each VM's node.
type places []byte

const nodeSize = 64

func nodeName(i int) string { return string(rune('a' + i)) }

func generate(random *rand.Rand) (c tight, at places) {
	c.nodes = 3 + random.IntN(6)
	full := c.nodes * nodeSize * (65 + random.IntN(21)) / 100
	for used, tries := 0, 0; used < full && tries < 200; tries++ {
		vm := tightVM{size: []int{4, 8, 12, 16, 24, 32}[random.IntN(6)], home: random.IntN(c.nodes), group: max(0, random.IntN(12)-9)}
		c.vms, at = append(c.vms, vm), append(at, byte(c.nodes))
		if last := len(at) - 1; used+vm.size <= full+4 && c.fits(at, last, vm.home) {
			at[last], used = byte(vm.home), used+vm.size
		} else {
			c.vms, at = c.vms[:last], at[:last]
		}
	}
	return c, at
}

func (c tight) fits(at places, vm, node int) bool {
	used := c.vms[vm].size
	for other, on := range at {
		if int(on) != node {
			continue
		}
		used += c.vms[other].size
		if other == vm || c.vms[vm].group != 0 && c.vms[other].group == c.vms[vm].group {
			return false
		}
	}
	return used <= nodeSize
}

func (c tight) away(at places) (vms []int) {
	for i, vm := range c.vms {
		if int(at[i]) != vm.home {
			vms = append(vms, i)
		}
	}
	return vms
}

// snapshot gives each pod exactly its VM's size.
func (c tight) snapshot(at places) *snapshot.Snapshot {
	s := fixture.Site()
	for i := range c.nodes {
		s.Add(fixture.Node(nodeName(i), fixture.Yesterday))
	}
	for i, vm := range c.vms {
		guest := fixture.VM(fmt.Sprint(i)).Home(nodeName(vm.home)).Eviction(virtv1.EvictionStrategyLiveMigrate)
		guest.Memory(fmt.Sprint(vm.size*1024*512/513-330, "Mi"))
		if vm.group != 0 {
			guest.Template.ObjectMeta.Labels["app"] = fmt.Sprint("group", vm.group)
			guest.Template.Spec.Affinity.PodAntiAffinity = fixture.Avoid(fmt.Sprint("group", vm.group), corev1.LabelHostname)
		}
		s.Add(guest.Away(nodeName(int(at[i]))).Objects()...)
	}
	return s
}

// apply makes a move, which must be possible, and returns the VM.
func (c tight) apply(t *testing.T, at places, move plan.Move) (vm int) {
	t.Helper()
	_, err := fmt.Sscan(move.Name, &vm)
	require.NoError(t, err)
	require.Equal(t, nodeName(int(at[vm])), move.From)
	require.True(t, c.fits(at, vm, int(move.To[0]-'a')), "%v does not fit", move.Trip)
	at[vm] = move.To[0] - 'a'
	return vm
}

// tangle swaps some VMs, and then sends home those that can go.
func (c tight) tangle(random *rand.Rand, at places) {
	for range 2 + random.IntN(5) {
		x, y, swapped := random.IntN(len(at)), random.IntN(len(at)), slices.Clone(at)
		swapped[x], swapped[y] = byte(c.nodes), byte(c.nodes)
		if x != y && c.fits(swapped, x, int(at[y])) {
			if swapped[x] = at[y]; c.fits(swapped, y, int(at[x])) {
				at[x], at[y] = at[y], at[x]
			}
		}
	}
	for range at {
		for _, vm := range c.away(at) {
			if c.fits(at, vm, c.vms[vm].home) {
				at[vm] = byte(c.vms[vm].home)
			}
		}
	}
}

// solves tries every order of moves, with at most some detours.
func (c tight) solves(at places, detours int, failed map[string]bool) bool {
	away, key := c.away(at), fmt.Sprintf("%d %v", detours, at)
	if len(away) == 0 || failed[key] {
		return len(away) == 0
	}
	failed[key] = true
	for _, vm := range away {
		for node := range c.nodes {
			next, left := slices.Clone(at), detours
			if node != c.vms[vm].home {
				left--
			}
			if next[vm] = byte(node); left >= 0 && c.fits(at, vm, node) && c.solves(next, left, failed) {
				return true
			}
		}
	}
	return false
}

func TestEveryTangleThatTwoDetoursSolveEndsAtHome(t *testing.T) {
	seen := map[int]int{}
	for seed, found := uint64(0), 0; found < *tightClusters; seed++ {
		random := rand.New(rand.NewPCG(seed, 0))
		c, at := generate(random)
		c.tangle(random, at)
		if len(c.away(at)) == 0 {
			continue
		}
		found++
		fewest := slices.IndexFunc([]int{0, 1, 2}, func(detours int) bool { return c.solves(at, detours, map[string]bool{}) })
		seen[fewest]++
		// Each plan is a new run's, which makes one move and dies.
		st, detours, aside := state.New(), 0, []int(nil)
		for {
			s := c.snapshot(at)
			s.State = st
			p := plan.Make(s, fixture.Noon, plan.Options{})
			if len(p.Moves) == 0 {
				break
			}
			proved := slices.Clone(at)
			for _, move := range p.Moves {
				c.apply(t, proved, move)
			}
			move, wereAway := p.Moves[0], c.away(at)
			vm := c.apply(t, at, move)
			require.Contains(t, wereAway, vm, "seed %d: a VM that is at home never moves", seed)
			if move.Purpose == state.ForRoom {
				detours, aside = detours+1, append(aside, vm)
				require.NotContains(t, c.away(proved), vm, "seed %d: the rest of its way is not proved", seed)
				id, _ := snapshot.HistoryID(move.Workload)
				st.EditHistory(id, func(h *state.History) {
					h.Detours = state.Detours{Ended: fixture.Noon.Unix(), Open: h.Detours.Open + 1}
				})
			}
		}
		for _, vm := range aside {
			assert.NotContains(t, c.away(at), vm, "seed %d: a detour was for nothing", seed)
		}
		if fewest >= 0 {
			assert.Empty(t, c.away(at), "seed %d", seed)
			assert.LessOrEqual(t, detours, fewest+1, "seed %d", seed)
		}
	}
	t.Log(seen)
	assert.Positive(t, seen[1]*seen[2]*seen[-1], "tangles by the fewest detours: %v", seen)
}

// everyOrder calls visit with each way in which the VMs of node a could be placed in turn. A VM that fits nowhere stays.
func (c tight) everyOrder(at places, anyOrder bool, seen map[string]bool, visit func(places)) {
	if seen[string(at)] {
		return
	}
	seen[string(at)] = true
	last := true
	for vm := range at {
		for node := 1; node < c.nodes && at[vm] == 0; node++ {
			if next := slices.Clone(at); c.fits(at, vm, node) {
				next[vm], last = byte(node), false
				c.everyOrder(next, anyOrder, seen, visit)
			}
		}
		if at[vm] == 0 && !anyOrder {
			break
		}
	}
	if last {
		visit(at)
	}
}

func TestAnEvacuationEmptiesANodeWheneverThatIsPossible(t *testing.T) {
	seen := map[bool]int{}
	for seed := range uint64(*tightClusters) {
		c, at := generate(rand.New(rand.NewPCG(seed, 1)))
		possible := false
		c.everyOrder(at, false, map[string]bool{}, func(end places) { possible = possible || !slices.Contains(end, 0) })
		seen[possible]++
		for {
			s := c.snapshot(at)
			s.Nodes["a"].Spec.Unschedulable = true
			p := plan.Make(s, fixture.Noon, plan.Options{Request: state.Request{Evacuate: "a"}})
			if len(p.Moves) == 0 {
				break
			}
			require.Equal(t, "a", p.Moves[0].From)
			c.apply(t, at, p.Moves[len(p.Moves)-1]) // The order must not matter.
		}
		assert.Equal(t, possible, !slices.Contains(at, 0), "seed %d", seed)
	}
	assert.Positive(t, seen[true]*seen[false], "%v", seen)
}

func TestAStrictForecastPassesExactlyIfEveryOrderEnds(t *testing.T) {
	seen := map[bool]int{}
	for seed := range uint64(*tightClusters) {
		c, at := generate(rand.New(rand.NewPCG(seed, 2)))
		ends := true
		c.everyOrder(at, true, map[string]bool{}, func(end places) { ends = ends && !slices.Contains(end, 0) })
		seen[ends]++
		var p plan.Plan
		p.Drain, p.Warnings = report.Forecast(c.snapshot(at), fixture.Noon, "a", nil)
		assert.Equal(t, ends, report.IsSafe(p), "seed %d: %v", seed, p.Warnings)
	}
	assert.Positive(t, seen[true]*seen[false], "%v", seen)
}
