package stamp

import (
	"slices"

	"vmfailback.io/failback/jobs/model/names"
)

// Owners is what a backfill has learnt of the VMs and replica sets, by which it judges their VMIs.
type Owners struct {
	// Complete says that every owner has been noted.
	Complete bool
	optedOut []ownerKey
}

// Note takes an object into account, if it is an owner.
func (owners *Owners) Note(kind string, o *Object) {
	if kind != names.KindVMI && o.optedOut() {
		owners.optedOut = append(owners.optedOut, ownerKey{kind, o.Metadata.Namespace, o.Metadata.Name})
	}
}

// Decide is Object.Decide, but also stamps the running VMIs of a replica set.
func (owners *Owners) Decide(kind string, o *Object, inScope bool) Edit {
	owner := o.owner()
	if kind != names.KindVMI || owner == (ownerKey{}) {
		return o.Decide(kind, inScope)
	}
	edit := o.decide(kind, inScope && !slices.Contains(owners.optedOut, owner))
	// KubeVirt copies a VM's stamp to its running VMI, but not a VMIRS's.
	edit.Add = edit.Add && owner.kind == names.KindVMIRS && owners.Complete
	return edit
}
