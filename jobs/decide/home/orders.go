package home

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
)

// Orders are the rule of `rehome` and `forget`: the home is what you say.
type Orders struct {
	orders []Order
	// Left says which VMs get no order, and why.
	Left []string
	// By is the user who gives them.
	By string
}

// Order gives a VM a home. With none, that is where it starts next.
type Order struct {
	snapshot.Placement
	To string
}

// Forgetting makes the VMs' present nodes their homes.
func Forgetting(s *snapshot.Snapshot, places []snapshot.Placement) (o Orders) {
	for _, place := range places {
		if _, known := s.Homes.VMs[homes.KeyOf(place.Owner.UID)]; known {
			o.orders = append(o.orders, Order{place, place.Node})
		}
	}
	return o
}

// Rehoming gives a home to those of the VMs that have some labels and the home from. to is "" for where each runs.
func Rehoming(s *snapshot.Snapshot, places []snapshot.Placement, selector, from, to string) (o Orders, err error) {
	selects, err := labels.Parse(selector)
	if err != nil {
		return o, fmt.Errorf("--selector: %w", err)
	}
	if _, err := s.NodeNamed(to); to != "" && err != nil {
		return o, fmt.Errorf("--to: %w", err)
	}
	replicas := replicasOf(s)
	for _, place := range places {
		if (from == "" || place.Home == from) && selects.Matches(place.Owner.Labels) {
			o.add(place, cmp.Or(to, place.Node), replicas)
		}
	}
	switch {
	case len(o.orders) > 0:
		return o, nil
	case len(o.Left) > 0:
		return o, errors.New(text.SomeOf(o.Left))
	}
	return o, errors.New("no VM matches; `failback status --homes` lists them with their homes")
}

// Restoring gives VMs the remembered homes that a saved list has for their names.
func Restoring(s *snapshot.Snapshot, saved []snapshot.Placement) (o Orders, err error) {
	// A replica's own name changes with each restart.
	idOf := func(p snapshot.Placement) [3]string { return [3]string{p.Namespace, p.Owner.Kind, p.Owner.Name} }
	present, said, replicas := map[[3]string]snapshot.Placement{}, map[types.UID]string{}, replicasOf(s)
	for _, place := range s.Placements {
		present[idOf(place)], present[[3]string{place.Namespace, "", place.Name}] = place, place
	}
	for _, row := range saved {
		if row.Home == "" || row.Source == snapshot.FromAffinity {
			continue
		}
		row.Owner.Name = cmp.Or(row.Owner.Name, row.Name)
		place, found := present[idOf(row)]
		switch earlier := said[place.Owner.UID]; {
		case !found:
			o.Left = append(o.Left, fmt.Sprintf("%s/%s matches no VM in scope", row.Namespace, row.Owner.Name))
		case s.Nodes[row.Home] == nil:
			return Orders{}, fmt.Errorf("there is no node %q, which the file names as the home of %s/%s; correct that, or remove the VM from the file", row.Home, row.Namespace, row.Name)
		case earlier != "" && earlier != row.Home:
			return Orders{}, fmt.Errorf("the file gives %s/%s two homes, %s and %s; remove one", row.Namespace, row.Name, earlier, row.Home)
		default:
			said[place.Owner.UID] = row.Home
			o.add(place, row.Home, replicas)
		}
	}
	return o, nil
}

func replicasOf(s *snapshot.Snapshot) map[types.UID]int {
	replicas := map[types.UID]int{}
	for _, place := range s.Placements {
		replicas[place.Owner.UID]++
	}
	return replicas
}

func (o *Orders) add(place snapshot.Placement, to string, replicas map[types.UID]int) {
	leave := func(why string) { o.Left = append(o.Left, place.Namespace+"/"+place.Name+" "+why) }
	switch {
	case to == "":
		leave("is not running, so name its home with --to")
	case place.Affinity.AwayOn(to):
		leave("has an affinity that prefers other nodes to " + to + "; label that node, or use `failback set-home`")
	case place.Source != snapshot.FromMemory && replicas[place.Owner.UID] > 1:
		leave("is one of several replicas, which get their homes from `failback set-home`")
	default:
		o.orders = append(o.orders, Order{place, to})
	}
}

// Apply changes the record, and returns the orders that have changed a home.
func (o Orders) Apply(record *homes.Record, now time.Time) (changed []Order) {
	for _, order := range o.orders {
		key := homes.KeyOf(order.Owner.UID)
		vm := record.VMs[key]
		if vm.Home == order.To {
			continue
		}
		changed = append(changed, order)
		vm.Change, vm.Untold = homes.Change{Since: state.Stamp(now), Previous: vm.Home, Rule: homes.ByCommand, By: o.By}, true
		vm.Interrupted, vm.Stay, vm.StandIn, vm.OutOfScopeAt = vm.Away, homes.Stay{Home: order.To}, nil, time.Time{}
		if order.Node != "" && order.Node != order.To {
			vm.Away = &homes.Absence{Since: vm.Since, Cause: homes.Rehomed, Node: order.Node}
			record.NoteDeparture(order.To)
		}
		record.VMs[key] = vm
	}
	return changed
}
