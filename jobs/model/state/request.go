package state

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/model/names"
)

// Request is what an operator has asked of one run. The zero value covers every VM, and overrides nothing.
type Request struct {
	// Namespace, VMs and Selector narrow the VMs, and Node where they may go.
	Namespace string   `json:"namespace,omitempty"`
	VMs       []Target `json:"vms,omitempty"`
	Selector  string   `json:"selector,omitempty"`
	Node      string   `json:"node,omitempty"`

	// Evacuate is a cordoned node to empty. No other VM moves then.
	Evacuate string `json:"evacuate,omitempty"`
	// AllowRestart and AllowDataLoss are consent for the VMs that are named, or evacuated. Neither implies the other.
	AllowRestart   bool `json:"allowRestart,omitempty"`
	AllowDataLoss  bool `json:"allowDataLoss,omitempty"`
	IgnoreCooldown bool `json:"ignoreCooldown,omitempty"`
	IgnoreWindow   bool `json:"ignoreWindow,omitempty"`
	// By is the user who asks, as the API server names them.
	By string `json:"by,omitempty"`
}

// Target names a VirtualMachine, a replica set or a VMI. An empty Kind is any of them.
type Target struct {
	Kind string `json:"kind,omitempty"`
	Name string `json:"name"`
}

// Names reports whether the target is a VMI of this name, or its owner.
func (t Target) Names(vmi, ownerKind, owner string) bool {
	return t.Name == owner && (t.Kind == "" || t.Kind == ownerKind) || t.Name == vmi && (t.Kind == "" || t.Kind == names.KindVMI)
}

// ParseRequest reads a request's JSON. No text is the zero value.
func ParseRequest(text string) (request Request, err error) {
	if err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &request); err != nil {
		return Request{}, fmt.Errorf("%s is not a request: %w", names.EnvRequest, err)
	}
	return request, nil
}

// IsZero reports whether nothing in particular was asked for.
func (r Request) IsZero() bool { return r.String() == "" }

// Command returns the command line that asks for it.
func (r Request) Command() string {
	if r.Evacuate != "" {
		return "failback evacuate " + r.String()
	}
	return strings.TrimSpace("failback run " + r.String())
}

// String returns the arguments of that command.
func (r Request) String() string {
	words := strings.Fields(r.Evacuate)
	for _, vm := range r.VMs {
		words = append(words, vm.Name)
	}
	for _, flag := range [][2]string{{"-n", r.Namespace}, {"-l", r.Selector}, {"--node", r.Node}} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	add := func(given bool, flag string) {
		if given {
			words = append(words, flag)
		}
	}
	add(r.AllowRestart, "--allow-restart")
	add(r.AllowDataLoss, "--allow-data-loss")
	add(r.IgnoreCooldown, "--ignore-cooldown")
	add(r.IgnoreWindow, "--ignore-window")
	return strings.Join(words, " ")
}

// Cancel ends the run of a Job, and withdraws every migration in flight. It returns those.
func (s *State) Cancel(job types.UID, now time.Time) (withdrawn []Move) {
	s.CancelledJob = job
	for i, move := range s.InFlight {
		if move.Method == Migrate && move.Phase != Cancelling {
			move.Phase, move.Withdrawn, move.CancelledAt, move.CancelReason = Cancelling, true, Stamp(now), "someone ran `failback cancel`"
			s.InFlight[i], withdrawn = move, append(withdrawn, move)
		}
	}
	return withdrawn
}

// ParseTarget reads NAME or KIND/NAME, as kubectl spells kinds.
func ParseTarget(arg string) (Target, error) {
	prefix, name, hasKind := strings.Cut(arg, "/")
	prefix, _, _ = strings.Cut(strings.ToLower(prefix), ".")
	switch {
	case !hasKind && arg != "":
		return Target{Name: arg}, nil
	case name == "":
	case prefix == "vm", prefix == "vms", strings.EqualFold(strings.TrimSuffix(prefix, "s"), names.KindVM):
		return Target{names.KindVM, name}, nil
	case prefix == "vmirs", strings.EqualFold(strings.TrimSuffix(prefix, "s"), names.KindVMIRS):
		return Target{names.KindVMIRS, name}, nil
	case prefix == "vmi", prefix == "vmis", strings.EqualFold(strings.TrimSuffix(prefix, "s"), names.KindVMI):
		return Target{names.KindVMI, name}, nil
	}
	return Target{}, fmt.Errorf("%q is not NAME, vm/NAME, vmirs/NAME or vmi/NAME; give the namespace with -n", arg)
}
