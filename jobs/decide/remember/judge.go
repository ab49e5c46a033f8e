package remember

import (
	"cmp"
	"maps"
	"time"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

const (
	// survivesAfter is how long a VMI must outlast its node's return to count as alive. KubeVirt ends a dead one sooner.
	survivesAfter = 2 * time.Minute
	// noticedWithin is how soon after it has killed a guest a node shows that it is going down.
	noticedWithin = 90 * time.Second
	forgetAfter   = 7 * 24 * time.Hour
)

// Verdict is what has to change in a record.
type Verdict struct {
	// Doubts lists the VMs that may have returned, or whose home may have to change. They stay as they are until the view has their Arrivals.
	Doubts []Doubt
	// Write says that a home has changed, or that a VM has left or returned. Nothing else is worth a write.
	Write bool

	nodes  map[string]homes.Node
	vms    map[state.Key]homes.VM
	forget []state.Key
}

// Doubt asks for fresh reads of a VMI with its migrations, and after those of its home.
type Doubt struct {
	VMI  VMI
	Home string
}

// Apply changes the record.
func (v Verdict) Apply(record *homes.Record) {
	record.Nodes = v.nodes
	maps.Copy(record.VMs, v.vms)
	for _, key := range v.forget {
		delete(record.VMs, key)
	}
}

type judge struct {
	Verdict
	record *homes.Record
	view   View
	now    time.Time
}

// Judge compares the record with the cluster. It changes neither.
func Judge(record *homes.Record, view View, now time.Time) Verdict {
	j := &judge{record: record, view: view, now: state.Stamp(now)}
	j.nodes, j.vms = map[string]homes.Node{}, map[state.Key]homes.VM{}
	for name, node := range view.Nodes {
		known := record.Nodes[name]
		_, known.ReadySince = objects.NodeReady(node.Node)
		known.BootID, known.DeletedAt = node.Status.NodeInfo.BootID, time.Time{}
		j.nodes[name] = known
	}
	for key, before := range record.VMs {
		if !view.Owners.Has(key) || j.longGone(before.Home) {
			j.forget, j.Write = append(j.forget, key), true
			continue
		}
		j.note(key, before, j.next(before, view.VMIs[key]))
	}
	for key, vmi := range view.VMIs {
		if _, known := record.VMs[key]; !known && vmi.Node != "" {
			j.note(key, homes.VM{}, homes.VM{Home: vmi.Node, Instance: vmi.Instance})
		}
	}
	return j.Verdict
}

func (j *judge) longGone(home string) bool {
	if j.view.Nodes[home].Node != nil {
		return false
	}
	known := j.record.Nodes[home]
	j.Write = j.Write || known.DeletedAt.IsZero()
	known.DeletedAt = cmp.Or(known.DeletedAt, j.now)
	j.nodes[home] = known
	return j.now.Sub(known.DeletedAt) >= forgetAfter
}

func (j *judge) note(key state.Key, before, after homes.VM) {
	elsewhere := func(vm homes.VM) bool { return vm.Away != nil && vm.Away.Node != vm.Home }
	news := before.Home != after.Home || (before.Away == nil) != (after.Away == nil) || elsewhere(before) != elsewhere(after)
	if news || before.Instance != after.Instance || before.Former != after.Former || before.Away != after.Away {
		j.vms[key], j.Write = after, j.Write || news
	}
	if news && after.Away != nil && after.Away.Cause == homes.Drained {
		home := j.nodes[after.Home]
		home.DrainedAt = j.now
		j.nodes[after.Home] = home
	}
}

func (j *judge) outage(node string) homes.Cause {
	return j.record.Nodes[node].Outage(j.view.Nodes[node].Node)
}

// next judges one VM. The VMI is the zero value if there is none.
func (j *judge) next(vm homes.VM, vmi VMI) homes.VM {
	vm = j.reviewRestart(vm, vmi)
	wasAway, meantToRun := vm.Away != nil, vm.Instance != "" || vmi.Instance != ""
	if cause := j.outage(vm.Home); cause != "" && !wasAway && meantToRun {
		vm.Away = &homes.Absence{Since: j.outageBegan(vm.Home), Cause: cause, Node: vm.Home}
	}
	switch {
	case vmi.Instance == "" && vm.Away == nil:
		vm.Instance = ""
		return vm
	case vmi.Node == "":
		return vm
	case vmi.Node == vm.Home:
		return j.onItsHome(vm, vmi)
	case vm.Away == nil:
		return j.offAHomeThatIsUp(vm, vmi)
	case wasAway && vm.Away.Node == vm.Home && vm.Instance == vmi.Instance && j.outage(vm.Home) == "":
		return j.offAHomeThatIsUp(vm, vmi) // It has migrated, so it had survived.
	}
	return j.stillAway(vm, vmi)
}

// reviewRestart takes back a change of home. A node that shuts down kills its guests before it shows NotReady.
func (j *judge) reviewRestart(vm homes.VM, vmi VMI) homes.VM {
	former, restartedAt := vm.Former, time.Unix(vmi.Created, 0).UTC()
	switch {
	case former == "":
	case vmi.Instance != vm.Instance, j.now.Sub(restartedAt) > noticedWithin:
		vm.Former = ""
	case j.outage(former) != "":
		vm.Home, vm.Former, vm.Away = former, "", &homes.Absence{Since: restartedAt, Cause: j.outage(former), Node: vm.Home}
	}
	return vm
}

func (j *judge) outageBegan(node string) time.Time {
	if ready, since := objects.NodeReady(j.view.Nodes[node].Node); !ready && !since.IsZero() {
		return since
	}
	return j.now
}

func (j *judge) onItsHome(vm homes.VM, vmi VMI) homes.VM {
	if vm.Away == nil {
		vm.Instance = vmi.Instance
		return vm
	}
	home := j.view.Nodes[vm.Home].Node
	_, backAt := objects.NodeReady(home)
	isUp := homes.Node{}.Outage(home) == ""
	arrived := vm.Away.Node != vm.Home || vm.Instance != vmi.Instance
	survived := !vm.Away.Ended && min(j.now.Sub(backAt), j.now.Sub(vm.Away.Since)) >= survivesAfter
	if !isUp && vm.Away.Node == vm.Home {
		vm.Instance = vmi.Instance
	}
	if !isUp || !arrived && !survived {
		return vm
	}
	switch arrival, known := j.arrival(vm, vmi); {
	case known && arrival.Ended && !arrived:
		vm.Away = &homes.Absence{Since: vm.Away.Since, Cause: vm.Away.Cause, Node: vm.Home, Ended: true}
	case known:
		vm.Instance, vm.Away = vmi.Instance, nil
	}
	return vm
}

func (j *judge) arrival(vm homes.VM, vmi VMI) (arrival Arrival, known bool) {
	arrival, answered := j.view.Arrivals[vmi.Owner]
	if !answered {
		j.Doubts = append(j.Doubts, Doubt{vmi, vm.Home})
	}
	return arrival, arrival.Node == vmi.Node && arrival.Instance == vmi.Instance
}

func (j *judge) offAHomeThatIsUp(vm homes.VM, vmi VMI) homes.VM {
	home := j.view.Nodes[vm.Home]
	leave := func(cause homes.Cause, since time.Time) homes.VM {
		vm.Instance, vm.Former, vm.Away = vmi.Instance, "", &homes.Absence{Since: since, Cause: cause, Node: vmi.Node}
		return vm
	}
	if cause := j.record.Nodes[vm.Home].Trouble(home.Node); cause != "" {
		return leave(cause, j.now)
	}
	arrival, known := j.arrival(vm, vmi)
	duringCordon := !arrival.At.After(home.UncordonedAt) && (arrival.Evacuation || !arrival.Migrated)
	switch {
	case !known:
		return vm
	case duringCordon:
		return leave(homes.Drained, arrival.At.UTC())
	case !arrival.Migrated:
		vm.Former = vm.Home
	default:
		vm.Former = ""
	}
	vm.Home, vm.Instance, vm.Away = vmi.Node, vmi.Instance, nil
	return vm
}

func (j *judge) stillAway(vm homes.VM, vmi VMI) homes.VM {
	if migratedOn := vm.Away.Node != vm.Home && vm.Away.Node != vmi.Node && vm.Instance == vmi.Instance; migratedOn {
		arrival, known := j.arrival(vm, vmi)
		if !known {
			return vm
		}
		if arrival.Aimed {
			vm.Home, vm.Away = vmi.Node, nil
			return vm
		}
	}
	if vm.Away.Node != vmi.Node {
		vm.Away = &homes.Absence{Since: vm.Away.Since, Cause: vm.Away.Cause, Node: vmi.Node}
	}
	vm.Instance = vmi.Instance
	return vm
}

// Forget makes the VMs' present nodes their homes, and returns those whose home that changes.
func Forget(record *homes.Record, places []snapshot.Placement) (changed []snapshot.Placement) {
	for _, place := range places {
		key := homes.KeyOf(place.Owner.UID)
		vm, known := record.VMs[key]
		if !known || vm.Home == place.Node {
			continue
		}
		changed = append(changed, place)
		vm.Home, vm.Away, vm.Former = place.Node, nil, ""
		record.VMs[key] = vm
		if place.Node == "" {
			delete(record.VMs, key)
		}
	}
	return changed
}
