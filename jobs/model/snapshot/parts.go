package snapshot

import "errors"

// ReadStatus says how far a snapshot knows a part of the cluster.
type ReadStatus int

// The statuses. Only NotInstalled passes a gate unseen.
const (
	NotRead ReadStatus = iota
	Read
	NotInstalled
	Unreadable
)

// Part is what a snapshot knows of one part of the cluster. The zero value means that nobody looked.
type Part struct {
	Status ReadStatus
	// Error says why the part is Unreadable.
	Error string
	// Forbidden says that this is for lack of a right.
	Forbidden bool
}

// Failed returns a part that could not be read.
func Failed(why string) Part { return Part{Status: Unreadable, Error: why} }

// Unknown says why nothing is known of the part. It returns "" for one that was read or is not installed.
func (p Part) Unknown() string {
	switch p.Status {
	case Read, NotInstalled:
		return ""
	case Unreadable:
		return p.Error
	default:
		return "it was not read"
	}
}

// found corrects a part that passed for absent, once one of its objects turns up.
func (p *Part) found() {
	if p.Status == NotInstalled {
		p.Status = Read
	}
}

// Parts lists what a snapshot may lack. It always has the settings and the state.
type Parts struct {
	// Workloads covers those that are away, and all that bears on their moves.
	Workloads Part
	// Down covers the families of the guests that failback restarted, and has not seen come back.
	Down            Part
	KubeVirt        Part
	MigrationCRD    Part
	Longhorn        Part
	LonghornVolumes Part
	// DaemonSets covers those that the setting readyDaemonSets names.
	DaemonSets      Part
	Quotas          Part
	PriorityClasses Part
}

// Forbidden returns the error of a part that the reader has no right to, or nil.
func (p Parts) Forbidden() error {
	for _, part := range []Part{p.KubeVirt, p.MigrationCRD, p.Longhorn, p.LonghornVolumes, p.DaemonSets, p.Quotas, p.PriorityClasses} {
		if part.Forbidden {
			return errors.New(part.Error)
		}
	}
	return nil
}

// NewComplete returns a snapshot of a cluster that consists of just the objects that will be added to it.
func NewComplete(namespace string) *Snapshot {
	s := New(namespace)
	read, absent := Part{Status: Read}, Part{Status: NotInstalled}
	s.Parts = Parts{
		Workloads: read, Down: read, KubeVirt: absent, MigrationCRD: read, Longhorn: absent, LonghornVolumes: absent,
		DaemonSets: absent, Quotas: absent, PriorityClasses: absent,
	}
	return s
}
