package home

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/model/health"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// mostEvents spares the API server when many homes change. The next pass tells of the rest.
	mostEvents = 50
	// watchLag is how late a watch may show a change.
	watchLag = time.Second
)

// Verdict is what has to change in a record.
type Verdict struct {
	// Doubts lists the VMs that have moved. They stay as they are until the view has their Trails.
	Doubts []Doubt
	// Write says that a home, an absence or a node's health has changed. Nothing else is worth a write.
	Write bool
	// Ended holds the absences that are over, and Events tell of homes that have changed.
	Ended  []homes.Entry
	Events []objects.Event

	nodes      map[string]homes.Node
	vms        map[state.Key]homes.VM
	forget     []state.Key
	now        time.Time
	drainTaint string
}

// Doubt asks for fresh reads of a VMI with its owner and migrations, and after those of its home.
type Doubt struct {
	VMI   VMI
	Owner Owner
	Home  string
}

// Apply changes the record.
func (v Verdict) Apply(record *homes.Record) {
	record.Nodes, record.JudgedAt, record.DrainTaint, record.Off = v.nodes, v.now, v.drainTaint, false
	maps.Copy(record.VMs, v.vms)
	for _, key := range v.forget {
		delete(record.VMs, key)
	}
}

type judge struct {
	Verdict
	record *homes.Record
	view   View
	// successors names the node that has taken over from each one that is gone.
	successors map[string]string
	ranker     func() *Ranker
}

// Judge compares the record with the cluster, and changes neither. It needs nothing else, so neither does a new leader.
func Judge(record *homes.Record, view View, now time.Time) Verdict {
	j := &judge{record: record, view: view}
	j.now, j.drainTaint, j.vms, j.Write = state.Stamp(now), view.DrainTaint, map[state.Key]homes.VM{}, record.Off || record.DrainTaint != view.DrainTaint
	j.ranker = sync.OnceValue(func() *Ranker { return NewRanker(slices.Collect(maps.Values(view.Nodes))...) })
	j.observeNodes()
	for key, vm := range record.VMs {
		_, exists := view.Owners[key]
		// The watch of a VM's owner may be behind that of its VMI, or behind `rehome`.
		if _, runs := view.VMIs[key]; !exists && !runs && j.now.Sub(vm.Since).Abs() > time.Minute {
			j.forget, j.Write = append(j.forget, key), true
		}
	}
	for key, owner := range view.Owners {
		j.judge(key, owner)
	}
	return j.Verdict
}

// observeNodes keeps the account of each node, and of a deleted one for as long as it is a home.
func (j *judge) observeNodes() {
	names, machines := sets.KeySet(j.view.Nodes), map[string][]string{}
	for _, vm := range j.record.VMs {
		names.Insert(vm.Home)
	}
	names.Delete("")
	for name, node := range j.view.Nodes {
		machines[node.Status.NodeInfo.SystemUUID] = append(machines[node.Status.NodeInfo.SystemUUID], name)
	}
	j.nodes, j.successors = make(map[string]homes.Node, len(names)), map[string]string{}
	for name := range names {
		before, look := j.record.Nodes[name], health.Sighting{Node: j.view.Nodes[name], DrainTaint: j.view.DrainTaint, Previous: state.Stamp(cmp.Or(j.view.NodesChangedAt, j.now)).Add(-watchLag), Now: j.now}
		if wasBlind := j.view.WatchedSince.IsZero() || j.view.Reread.Has(name); wasBlind && look.Node != nil {
			look.Previous = j.record.JudgedAt
		}
		known := before
		known.Account, _ = known.Observe(look)
		if other := j.view.BootWatch[name]; other != nil {
			known.Account, _ = known.Merge(other.Account, j.now)
		}
		if look.Node != nil && look.Node.Status.NodeInfo.SystemUUID != known.Machine {
			known.Machine, known.Cloned = look.Node.Status.NodeInfo.SystemUUID, false
		}
		same := machines[known.Machine]
		switch {
		case known.Machine == "":
		case look.Node != nil:
			known.Cloned = known.Cloned || j.severalAreUp(same)
		case len(same) == 1 && !known.Cloned && !j.record.Nodes[same[0]].Cloned:
			j.successors[name] = same[0]
		}
		// A trouble that is only forgotten is worth no write.
		isNews := func(p health.Period) bool { return !slices.Contains(before.Troubles, p) }
		j.nodes[name], j.Write = known, j.Write || slices.ContainsFunc(known.Troubles, isNews) || known.Machine != before.Machine || known.Cloned != before.Cloned
	}
}

// severalAreUp tells clones from a machine that has joined under a new name before its old Node was deleted.
func (j *judge) severalAreUp(nodes []string) bool {
	isDown := func(name string) bool { return health.Trouble(j.view.Nodes[name], "") == health.Down }
	return len(slices.DeleteFunc(slices.Clone(nodes), isDown)) > 1
}

func (j *judge) judge(key state.Key, owner Owner) {
	before := j.record.VMs[key]
	s := &situation{judge: j, VM: before, key: key, owner: owner, vmi: j.view.VMIs[key]}
	if owner.OutOfScope {
		s.OutOfScopeAt = cmp.Or(s.OutOfScopeAt, j.now)
	} else {
		s.review()
	}
	if s.inDoubt {
		j.Doubts = append(j.Doubts, Doubt{s.vmi, owner, before.Current().Home})
		return
	}
	if s.Untold && s.Home != "" && len(j.Events) < mostEvents {
		s.Untold, j.Events = false, append(j.Events, s.homeChanged())
	}
	if s.Home == "" || s.VM == before && len(s.departedFrom) == 0 {
		return
	}
	j.vms[key], j.Ended = s.VM, append(j.Ended, s.ended...)
	j.Write = j.Write || len(s.ended)+len(s.departedFrom) > 0 || !reflect.DeepEqual(essentials(before), essentials(s.VM))
	for _, name := range s.departedFrom {
		node := j.nodes[name]
		node.Departures++
		j.nodes[name] = node
	}
}

// essentials leaves out what a new leader can work out again.
func essentials(vm homes.VM) homes.VM {
	if vm.Away != nil {
		vm.Away = new(*vm.Away)
		vm.Away.Generation = 0
	}
	vm.Instance = ""
	return vm
}

// situation is one VM's entry, as it is being brought up to date.
type situation struct {
	*judge
	homes.VM
	key   state.Key
	owner Owner
	// vmi is the zero value if there is none.
	vmi VMI
	// inDoubt says that a trail was needed, and is not there. All else is then void.
	inDoubt bool
	// meantAt is when the migration that has changed its home was asked for.
	meantAt      time.Time
	ended        []homes.Entry
	departedFrom []string
}

func (s *situation) review() {
	if s.Interrupted != nil {
		s.log(homes.Stay{Home: s.Previous, Away: s.Interrupted}, homes.ByNewHome, 0)
		s.Interrupted = nil
	}
	for _, rule := range rules {
		if home := rule.newHome(s); home != "" && home != s.Home {
			s.change(home, rule.name)
			break
		}
	}
	if s.vmi.Node == "" {
		s.noteThatItHasNoNode()
	} else {
		s.followItsNode()
	}
	s.OutOfScopeAt = time.Time{}
}

func (s *situation) change(home string, rule homes.Rule) {
	switch {
	case s.Away == nil:
	case rule == homes.Replaced: // The absence goes on.
		s.departedFrom = append(s.departedFrom, home)
	default:
		s.endAbsence(homes.ByNewHome, 0)
	}
	s.Change = homes.Change{Since: cmp.Or(s.meantAt, s.now), Previous: cmp.Or(s.Home, s.Previous), Rule: rule}
	// An affinity that names one node has been the home all along.
	namedByAffinity := rule == homes.ByAffinity && !s.affinity().leavesAChoice()
	s.Home, s.StandIn, s.Untold = home, nil, s.Previous != "" && !namedByAffinity
	if rule == homes.FirstStart {
		s.Instance = s.vmi.Instance
	}
}

func (s *situation) homeChanged() objects.Event {
	return objects.Event{About: s.owner.ref(), Reason: "HomeChanged",
		Message: fmt.Sprintf("The home of %s is now %s, and was %s: %s.", s.owner.Name, s.Home, cmp.Or(s.Previous, "none"), s.Because())}
}

// trail returns the zero value for a VM that has not moved, which costs no read.
func (s *situation) trail() Trail {
	if !s.mayHaveMoved() {
		return Trail{}
	}
	trail, answered := s.view.Trails[s.key]
	if isFresh := answered && trail.Node == s.vmi.Node && trail.Instance == s.vmi.Instance; !isFresh {
		s.inDoubt = true
		return Trail{}
	}
	return trail
}

func (s *situation) mayHaveMoved() bool {
	switch {
	case s.vmi.Node == "":
		return false
	case s.Away == nil:
		return s.vmi.Node != s.Home
	}
	couldHaveBeenHome := s.vmi.Generation != s.Away.Generation && health.Trouble(s.view.Nodes[s.Home], s.view.DrainTaint) == ""
	return s.vmi.Node != s.Away.Node || couldHaveBeenHome
}
