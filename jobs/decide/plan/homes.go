package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// The checks in this file say whether anyone wants the VM to go to the node that is called its home.

func homeGone(w *home.Workload) *obstacle {
	if w.Memory.Gone == "" || w.Ranking.AwayOn(w.Node) {
		return nil
	}
	return stays(HomeGone, fmt.Sprintf("there is no node %s any more, so %s stands in for it", w.Memory.Gone, w.Node)).
		until("Send its VMs to another node with `failback rehome --from " + w.Memory.Gone + " --to NODE`, or keep them where they are with `failback rehome --from " + w.Memory.Gone + " --here`.")
}

// pinnedByHand respects a migration that someone aimed elsewhere while home was well, unless they have asked for this VM since.
func (p *planner) pinnedByHand(w *home.Workload) *obstacle {
	m := w.LastMigration()
	if m == nil || home.AskerOf(m) != home.Someone || p.namesVMs() {
		return nil
	}
	aim, at := m.Spec.AddedNodeSelector, m.CreationTimestamp.Time
	aimedHere := len(aim) > 0 && labels.SelectorFromSet(aim).Matches(labels.Set(p.s.Nodes[w.Node].Labels))
	homeWasWell := slices.ContainsFunc(w.Ranking.Best(), func(c home.Choice) bool { return p.wasWell(c.Node, at) })
	rehomedSince := w.Memory.Rule == homes.ByCommand && !w.Memory.Since.Before(at) || p.s.HistoryOf(w).HomeSet >= max(1, at.Unix())
	if !aimedHere || !homeWasWell || rehomedSince {
		return nil
	}
	return stays(PinnedByHand, fmt.Sprintf("migration %s, which is not failback's, aimed it at %s", m.Name, w.Node))
}

// wasWell prefers the webhook's account, whose times are closer. A reboot that no look saw as an outage took a moment, and is dated too early to count.
func (p *planner) wasWell(node *corev1.Node, at time.Time) bool {
	account := p.account(node.Name)
	if record := p.s.RememberedHomes(); record != nil && !p.s.WebhookDown && record.Nodes[node.Name].BootID != "" {
		account = record.Nodes[node.Name].Account
	} else if p.s.State.Nodes[node.Name] == nil {
		return health.Trouble(node, p.s.DrainTaint()) == ""
	}
	return !slices.ContainsFunc(account.During(at, at), func(trouble health.Period) bool { return trouble.Cause != health.Rebooted })
}

func (p *planner) awaitsAVerdict(w *home.Workload) *obstacle {
	if !w.AwaitsAVerdict(p.s.State) {
		return nil
	}
	return stays(Busy, "someone has migrated it, and the webhook has yet to record whether that has changed its home").until("Wait. If this lasts, run `failback check`.")
}

// restartedOffAWellHome keeps failback from restarting a VM back and forth with a balancer.
func (p *planner) restartedOffAWellHome(w *home.Workload) *obstacle {
	away := ptr.Deref(w.Memory.Away, homes.Absence{})
	if away.Cause != homes.Restarted || p.restartAllowed() || w.Ranking[0].Weight > w.Ranking.Weight(w.Node) {
		return nil
	}
	why := p.askForConsent(w, stays(NeedsRestart, "it was restarted off a home that was well, so it goes back only by a migration, and it cannot migrate there"))
	if why.remedy == allowRestart {
		why.remedy = "Allow one restart with `failback run " + thisVM + " --allow-restart`, or keep it there with `" + stayHere + "`."
	}
	return why
}

// Unfit returns the keys of the VMs that could be scheduled to their remembered home, but would not run there.
// One that cannot be judged now, such as a stopped one, keeps its last verdict while it is away.
func Unfit(s *snapshot.Snapshot, now time.Time, away []Skip) []state.Key {
	keys := sets.New[state.Key]()
	for _, key := range s.State.Unfit {
		if s.Homes != nil && s.Homes.VMs[key].Current().Away != nil {
			keys.Insert(key)
		}
	}
	p := sync.OnceValue(func() *planner { return newPlanner(s, now, Options{}) })
	for _, row := range away {
		w := row.Workload
		method := state.Restart
		if canMigrate(w) {
			method = state.Migrate
		}
		getsAnotherPod := w.Pod != nil && (method == state.Migrate || w.Template() != nil)
		if w.Memory.Home == nil || w.Memory.Away == nil || !getsAnotherPod || !w.Ranking.AwayOn(w.Node) || s.Nodes[w.Node] == nil {
			continue
		}
		next := p().predicted(w, method)
		key := homes.KeyOf(homes.OwnerOf(w))
		keys.Delete(key)
		target := p().cluster.Node(w.Memory.Home.Name)
		if cmp.Or(p().wouldNotRun(next, target), cpuBarsMigration(next, target), p().gates.ForClaims(target.Node, next.Claims)) != "" {
			keys.Insert(key)
		}
	}
	return slices.Sorted(maps.Keys(keys))
}
