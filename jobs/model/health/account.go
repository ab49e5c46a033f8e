package health

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/objects"
)

const (
	// KeptFor is how long a trouble is remembered after its end.
	KeptFor = 48 * time.Hour
	// mostOfACause bounds the account of a node that flaps.
	mostOfACause = 2
)

// Period is one trouble. When in doubt it is too long, never too short.
type Period struct {
	Cause Cause     `json:"cause"`
	From  time.Time `json:"from"`
	// Until is zero while it lasts.
	Until time.Time `json:"until,omitzero"`
	// Heard says that only the other observer has seen it.
	Heard bool `json:"heard,omitempty"`
}

// Lasts reports whether the trouble is still going on. The zero Period is none.
func (p Period) Lasts() bool { return p.Cause != "" && p.Until.IsZero() }

// Account is a node's identity as last seen, and its recent troubles. Its methods never change it in place.
type Account struct {
	UID        types.UID `json:"uid,omitempty"`
	BootID     string    `json:"bootID,omitempty"`
	ReadySince time.Time `json:"readySince,omitzero"`
	// Troubles holds those of each cause oldest first.
	Troubles []Period `json:"troubles,omitempty"`
}

// Sighting is one look at a node.
type Sighting struct {
	// Node is nil if it has been deleted.
	Node       *corev1.Node
	DrainTaint string
	// Previous is the last time that the observer would have seen a change. It is zero for a first look.
	Previous, Now time.Time
}

// Observe returns the account after a look, and the troubles that the look has shown to be over.
func (a Account) Observe(look Sighting) (Account, []Period) {
	a.Troubles = slices.DeleteFunc(slices.Clone(a.Troubles), func(p Period) bool { return !p.Lasts() && look.Now.Sub(p.Until) > KeptFor })
	present := Troubles(look.Node, look.DrainTaint)
	for _, cause := range slices.Concat(present, a.traces(look.Node)) {
		if !a.Latest(cause).Lasts() {
			a.add(Period{Cause: cause, From: a.began(cause, look)})
		}
	}
	ready, readySince := objects.NodeReady(look.Node)
	var ended []Period
	for i, p := range a.Troubles {
		stillBooting := p.Cause == Rebooted && !ready
		if !p.Lasts() || stillBooting || slices.Contains(present, p.Cause) {
			continue
		}
		p.Until = look.Now
		if datedByReady := p.Cause == Rebooted || p.Cause == Down; datedByReady && readySince.After(look.Previous) && readySince.Before(look.Now) {
			p.Until = readySince
		}
		a.Troubles[i], ended = p, append(ended, p)
	}
	if look.Node != nil {
		a.UID, a.BootID = look.Node.UID, cmp.Or(look.Node.Status.NodeInfo.BootID, a.BootID)
	}
	if ready {
		a.ReadySince = readySince
	}
	return a, ended
}

// traces lists the troubles that a node may have got over between two looks.
func (a Account) traces(node *corev1.Node) (causes []Cause) {
	if node == nil {
		return nil
	}
	differs := func(known, seen string) bool { return known != "" && seen != "" && known != seen }
	if differs(a.BootID, node.Status.NodeInfo.BootID) || differs(string(a.UID), string(node.UID)) {
		causes = append(causes, Rebooted)
	}
	if ready, since := objects.NodeReady(node); ready && !a.ReadySince.IsZero() && !since.Equal(a.ReadySince) {
		causes = append(causes, Down)
	}
	return causes
}

// began dates a new trouble by the previous look, or by the node's own word if that is earlier.
func (a Account) began(cause Cause, look Sighting) time.Time {
	var stated time.Time
	if ready, since := objects.NodeReady(look.Node); cause == Down && !ready {
		stated = since
	} else if cause == Drained {
		stated = objects.CordonedAt(look.Node)
	}
	from := cmp.Or(look.Previous, look.Now)
	if stated.Before(from) && stated.After(a.Latest(cause).Until) {
		return stated
	}
	return from
}

// add joins the two oldest periods of the cause, if there would be too many.
func (a *Account) add(p Period) {
	var same []int
	for i, other := range a.Troubles {
		if other.Cause == p.Cause {
			same = append(same, i)
		}
	}
	a.Troubles = append(slices.Clone(a.Troubles), p)
	if len(same) >= mostOfACause {
		a.Troubles[same[1]].From = a.Troubles[same[0]].From
		a.Troubles = slices.Delete(a.Troubles, same[0], same[0]+1)
	}
}

// Merge adds the troubles that only another observer has seen, and returns them too. The account itself must be
// of this moment, so those are over.
func (a Account) Merge(other Account, now time.Time) (Account, []Period) {
	var missed []Period
	for _, p := range other.Troubles {
		own := a.Latest(p.Cause)
		switch {
		case p.Heard, own.Lasts(), p.From.After(now), now.Sub(cmp.Or(p.Until, p.From)) >= KeptFor:
		case p.From.After(own.Until):
			p.Until, p.Heard = cmp.Or(p.Until, now), true
			a.add(p)
			missed = append(missed, p)
		case own.Heard && p.Until.After(own.Until):
			a.Troubles = slices.Clone(a.Troubles)
			a.Troubles[slices.Index(a.Troubles, own)].Until = p.Until
		}
	}
	return a, missed
}

// Latest returns the last trouble with the given cause, or the zero value.
func (a Account) Latest(cause Cause) Period {
	for _, p := range slices.Backward(a.Troubles) {
		if p.Cause == cause {
			return p
		}
	}
	return Period{}
}

// During returns the troubles that touch a span of time, gravest first. A node with none was well.
func (a Account) During(from, until time.Time) (touching []Period) {
	for _, cause := range byGravity {
		for _, p := range slices.Backward(a.Troubles) {
			if p.Cause == cause && !p.From.After(until) && (p.Lasts() || !p.Until.Before(from)) {
				touching = append(touching, p)
			}
		}
	}
	return touching
}

// WellAt reports whether no trouble touches that time.
func (a Account) WellAt(t time.Time) bool { return len(a.During(t, t)) == 0 }
