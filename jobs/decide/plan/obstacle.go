package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// obstacle is a reason with its particulars. A nil obstacle means that a check passed.
type obstacle struct {
	reason          Reason
	message, remedy string
	// elsewhere says that its cause lies outside the VM.
	elsewhere bool
	// passing says that it ends with a pod that is leaving.
	passing bool
	// consent holds the flags that would end it, if any would.
	consent string
}

func stays(reason Reason, message string) *obstacle {
	return &obstacle{reason: reason, message: message, remedy: remedies[reason]}
}

// until replaces the reason's usual remedy, which would not work in this case.
func (o obstacle) until(remedy string) *obstacle {
	o.remedy, o.consent = remedy, ""
	return &o
}

func (o obstacle) passes() *obstacle {
	o.passing = true
	return &o
}

// after puts some words in front of the message.
func (o obstacle) after(words string) *obstacle {
	o.message = words + o.message
	return &o
}

func (o obstacle) skip(w *home.Workload) Skip {
	skip := Skip{
		Namespace: w.Namespace, Name: w.Name, Node: w.Node, Reason: o.reason, Workload: w, Passing: o.passing,
		Message: text.Printable(fmt.Sprintf("%.1000s", o.message)),
		Remedy:  o.remedy,
	}
	if hasACommand := strings.Contains(o.remedy, "`"); hasACommand {
		skip.Remedy = spelledOut(o.remedy, w)
	}
	skip.AwaitsADecision = !o.elsewhere && slices.Contains([]Reason{NeedsRestart, WouldNotReturn, WouldLoseData, PendingChanges}, o.reason)
	if o.reason == HomeGone {
		skip.Home = w.Memory.Gone
	} else if len(w.Ranking) > 0 {
		skip.Home = w.Ranking[0].Node.Name
	}
	return skip
}

// NewSkip returns the row of a workload that stays for the given reason.
func NewSkip(s *snapshot.Snapshot, w *home.Workload, reason Reason, message string) Skip {
	return stays(reason, message).until(reason.Remedy(s.Namespace)).skip(w)
}

// spelledOut makes a remedy's commands those for this very workload.
func spelledOut(remedy string, w *home.Workload) string {
	subject, best := w.Subject(), ""
	if len(w.Ranking) > 0 {
		best = w.Ranking[0].Node.Name
	}
	kind := cmp.Or(map[string]string{names.KindVM: "vm", names.KindVMIRS: "vmirs", names.KindVMI: "vmi"}[subject.Kind], strings.ToLower(subject.Kind))
	vm := subject.Name + " -n " + w.Namespace
	object := kind + "/" + vm
	if w.VMI == nil { // A command can name no plain pod.
		vm = "-n " + w.Namespace
	}
	stay := "kubectl annotate " + object + " --overwrite " + names.Method + "=never"
	switch awayByAffinity := w.Ranking.Weight(best) > w.Ranking.Weight(w.Node); {
	case !awayByAffinity:
		stay = "failback rehome " + vm + " --here"
	case w.Template() != nil:
		stay = "failback set-home " + vm + " --here"
	}
	return strings.NewReplacer(thisVM, vm, thisObject, object, stayHere, stay, itsHome, best).Replace(remedy)
}

// warnOfEarlyRuns covers the reasons that come before the gates. A run would move nothing yet, and its one-time consent would end with it.
func (p *planner) warnOfEarlyRuns(skips []Skip) {
	for i, skip := range skips {
		node := p.s.Nodes[skip.Home]
		if node == nil || !strings.Contains(skip.Remedy, "`failback run ") {
			continue
		}
		if gate := p.gates.Check(node); !gate.Open {
			skips[i].Remedy = fmt.Sprintf("First wait for gate %s of node %s to open. %s", gate.Name, skip.Home, skip.Remedy)
		}
	}
}
