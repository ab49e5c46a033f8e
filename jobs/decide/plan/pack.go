package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/fit"
)

// triesForAPacking bounds each of the searches in pack.
const triesForAPacking = 300_000

// packer finds a node for each of some VMs, so that all fit together.
type packer struct {
	*trial
	// vms is largest first. homes and others hold the nodes that each may go to.
	vms           []*candidate
	homes, others map[*candidate][]*fit.Node
	nodes         []*fit.Node
	placed        map[*candidate]*fit.Node
	// failed holds the amounts of free room that have led nowhere.
	failed map[string]bool
}

// pack returns a node for each VM. It sends those home that can go there, unless the others then find no room. If there is
// no way to place all, it places the largest first. It leaves the view as it found it.
func pack(t *trial, vms []*candidate, targetsOf func(*candidate) (homes, others []*fit.Node)) map[*candidate]*fit.Node {
	k := &packer{trial: t, homes: map[*candidate][]*fit.Node{}, others: map[*candidate][]*fit.Node{}}
	for _, next := range vms {
		k.homes[next], k.others[next] = targetsOf(next)
		for _, n := range slices.Concat(k.homes[next], k.others[next]) {
			if !slices.Contains(k.nodes, n) {
				k.nodes = append(k.nodes, n)
			}
		}
	}
	// One that fits nowhere by itself must not keep the rest from a perfect fit.
	vms = slices.DeleteFunc(slices.Clone(vms), func(next *candidate) bool { return t.onlyRoomMatters() && k.firstFit(next, k.choices(next)) == nil })
	if k.placeAll(vms, true) || k.placeAll(vms, false) {
		return k.placed
	}
	var moves undoing
	defer moves.run()
	k.placed = map[*candidate]*fit.Node{}
	for _, next := range vms {
		k.put(next, k.firstFit(next, k.choices(next)), &moves)
	}
	return k.placed
}

func (k *packer) placeAll(vms []*candidate, homesFirst bool) bool {
	var moves undoing
	defer moves.run()
	k.placed, k.failed, k.triesLeft = map[*candidate]*fit.Node{}, map[string]bool{}, triesForAPacking
	for _, next := range vms {
		if homesFirst {
			k.put(next, k.firstFit(next, k.homes[next]), &moves)
		}
	}
	if homesFirst && len(k.placed) == 0 {
		return false
	}
	k.vms = slices.DeleteFunc(slices.Clone(vms), func(next *candidate) bool { return k.placed[next] != nil })
	return k.placeFrom(0)
}

func (k *packer) firstFit(next *candidate, nodes []*fit.Node) *fit.Node {
	for _, n := range nodes {
		if k.fits(next, n) {
			return n
		}
	}
	return nil
}

func (k *packer) put(next *candidate, n *fit.Node, moves *undoing) {
	if n != nil {
		k.placed[next] = n
		moves.add(k.cluster.Move(&next.Pod, n.Name))
	}
}

func (k *packer) choices(next *candidate) []*fit.Node {
	others := slices.Clone(k.others[next])
	slices.SortStableFunc(others, func(a, b *fit.Node) int {
		return cmp.Or(cmp.Compare(next.w.Ranking.Weight(b.Name), next.w.Ranking.Weight(a.Name)), cmp.Compare(a.Load(&next.Pod), b.Load(&next.Pod)))
	})
	return slices.Concat(k.homes[next], others)
}

func (k *packer) placeFrom(i int) bool {
	if i == len(k.vms) {
		return true
	}
	room := k.freeRoom(i)
	if k.spent() || k.failed[room] || !k.mightHold(k.vms[i:]) {
		return false
	}
	next := k.vms[i]
	for _, n := range k.choices(next) {
		if !k.fits(next, n) {
			continue
		}
		undo := k.cluster.Move(&next.Pod, n.Name)
		found := k.placeFrom(i + 1)
		undo()
		if found {
			k.placed[next] = n
			return true
		}
	}
	k.failed[room] = k.onlyRoomMatters()
	return false
}

// freeRoom is the same for two placements that differ only in which of some like VMs is where.
func (k *packer) freeRoom(placed int) string {
	room := fmt.Append(nil, placed)
	for _, n := range k.nodes {
		memory, cpu := n.Free(corev1.ResourceMemory), n.Free(corev1.ResourceCPU)
		room = fmt.Append(room, " ", memory.Value(), cpu.MilliValue())
	}
	return string(room)
}

// mightHold compares sums of memory, leaving out the gaps that even the smallest VM is too large for.
func (k *packer) mightHold(rest []*candidate) bool {
	var spare int64
	for _, n := range k.nodes {
		if free := n.Free(corev1.ResourceMemory); free.Value() >= rest[len(rest)-1].memory() {
			spare += free.Value()
		}
	}
	for _, next := range rest {
		spare -= next.memory()
	}
	return spare >= 0
}
