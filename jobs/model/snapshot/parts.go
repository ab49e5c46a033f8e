package snapshot

import (
	"errors"
	"iter"
)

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

// Found corrects a part that passed for absent, once one of its objects turns up.
func (p *Part) Found() {
	if p.Status == NotInstalled {
		p.Status = Read
	}
}

// Forbidden returns the error of a part that the reader has no right to, or nil.
func (p *Parts) Forbidden() error {
	for _, part := range p.Optional() {
		if part.Forbidden {
			return errors.New(part.Error)
		}
	}
	return nil
}

// Optional yields each optional kind with its part.
func (p *Parts) Optional() iter.Seq2[*Kind, *Part] {
	return func(yield func(*Kind, *Part) bool) {
		for _, k := range Kinds {
			if k.Optional != nil && !yield(k, k.Optional.Part(p)) {
				return
			}
		}
	}
}

// NewComplete returns a snapshot of a cluster that consists of just the objects that will be added to it.
func NewComplete(namespace string) *Snapshot {
	s := New(namespace)
	s.Parts.Workloads.Status, s.Parts.Down.Status = Read, Read
	for _, part := range s.Parts.Optional() {
		part.Status = NotInstalled
	}
	return s
}
