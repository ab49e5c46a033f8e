package snapshot

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"
)

// Kind is a row of Kinds.
type Kind struct {
	API            schema.GroupVersion
	Name, Resource string
	ClusterScoped  bool
	// OnlyForecasts says that only people read it, for the forecast of a drain.
	OnlyForecasts bool
	// Optional is nil for a kind without which there is no snapshot.
	Optional *Optional
	// Listed is unset for a kind that gather has its own way to read.
	Listed Reach
	// Watch is unset for a kind that does not wake boot-watch.
	Watch Watch
	place
}

// Optional describes a kind that may be unreadable, or not installed.
type Optional struct {
	// Key is its name in the header of a snapshot file.
	Key  string
	Part func(*Parts) *Part
	// Risk is what a restart may run into if a file lacks the kind. Concerns narrows that to some guests.
	Risk     string
	Concerns func(next *virtv1.VirtualMachineInstanceSpec) bool
}

// Reach says which objects of a kind are listed before a workload is moved.
type Reach int

// The reaches.
const (
	InItsNamespace Reach = iota + 1
	Everywhere
)

// Watch says which objects of a kind bear on a node's gates: all, or those with the node's name in this field.
type Watch string

// The watches.
const (
	WatchAll    Watch = "*"
	WatchByName Watch = "metadata.name"
	WatchByNode Watch = "spec.nodeName"
)

// GVK returns the kind's name in a file.
func (k *Kind) GVK() schema.GroupVersionKind { return k.API.WithKind(k.Name) }

// GVR returns its name in the API.
func (k *Kind) GVR() schema.GroupVersionResource { return k.API.WithResource(k.Resource) }

// KindOf returns the row for a Go type, which must have one.
func KindOf[T any]() *Kind { return kindOfType(reflect.TypeFor[*T]()) }

func kindOfType(pointer reflect.Type) *Kind {
	for _, k := range Kinds {
		if k.pointer == pointer {
			return k
		}
	}
	return nil
}

// Object is anything that a snapshot holds.
type Object interface {
	metav1.Object
	GetObjectKind() schema.ObjectKind
}

type pointerTo[T any] interface {
	*T
	Object
}

// place is where a snapshot keeps a kind.
type place struct {
	// Stored returns its objects, sorted by name.
	Stored func(*Snapshot) []Object
	// Forget removes some, so that they can be read afresh.
	Forget  func(s *Snapshot, which func(Object) bool)
	pointer reflect.Type
	create  func(*Snapshot)
	put     func(*Snapshot, metav1.Object)
}

// New returns an empty object of the kind.
func (p place) New() Object { return reflect.New(p.pointer.Elem()).Interface().(Object) }

// in keeps what trim returns in a map, unless that is nil. Notes see the whole object.
func in[T any, P pointerTo[T], K string | Name](field func(*Snapshot) *map[K]P, trim func(P) P, notes ...func(*Snapshot, P)) place {
	return place{
		pointer: reflect.TypeFor[P](),
		create:  func(s *Snapshot) { *field(s) = map[K]P{} },
		put: func(s *Snapshot, object metav1.Object) {
			if trimmed := trim(object.(P)); trimmed != nil {
				(*field(s))[keyOf[K](object)] = trimmed
			}
			for _, note := range notes {
				note(s, object.(P))
			}
		},
		Stored: func(s *Snapshot) (all []Object) {
			for _, object := range *field(s) {
				all = append(all, object)
			}
			slices.SortFunc(all, func(a, b Object) int { return CompareNames(NameOf(a), NameOf(b)) })
			return all
		},
		Forget: func(s *Snapshot, which func(Object) bool) {
			maps.DeleteFunc(*field(s), func(_ K, object P) bool { return which(object) })
		},
	}
}

func keyOf[K string | Name](object metav1.Object) K {
	if key, byNameAlone := any(object.GetName()).(K); byNameAlone {
		return key
	}
	return any(NameOf(object)).(K)
}

// single is the place of a kind of which one object matters. It has no Forget.
func single[T any, P pointerTo[T]](put func(*Snapshot, P), get func(*Snapshot) P) place {
	return place{
		pointer: reflect.TypeFor[P](),
		create:  func(*Snapshot) {},
		put:     func(s *Snapshot, object metav1.Object) { put(s, object.(P)) },
		Stored: func(s *Snapshot) []Object {
			if object := get(s); object != nil {
				return []Object{object}
			}
			return nil
		},
	}
}
