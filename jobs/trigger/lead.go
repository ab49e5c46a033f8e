package trigger

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Lead is the VMI that boot-watch's plan moves first. The Job can check that one move afresh and start
// it, and read the rest of the cluster while the VM travels. The zero value is no lead.
type Lead struct {
	VMI       types.NamespacedName
	PlannedAt time.Time
}

func (l Lead) String() string {
	return fmt.Sprint(l.VMI.Namespace, " ", l.VMI.Name, " ", l.PlannedAt.Unix())
}

// ParseLead reads what String wrote. Anything else is no lead.
func ParseLead(text string) Lead {
	var l Lead
	var seconds int64
	if _, err := fmt.Sscan(text, &l.VMI.Namespace, &l.VMI.Name, &seconds); err != nil {
		return Lead{}
	}
	l.PlannedAt = time.Unix(seconds, 0)
	return l
}
