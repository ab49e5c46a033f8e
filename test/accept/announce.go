package main

import (
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// announce says what the run will do.
func (r *run) announce(s *snapshot.Snapshot) {
	note("On the cluster at %s, each story starts %d copies of VM %s in namespace %s, on node %s.", r.client.Config().Host, copies, r.model.vm.Name, r.namespace, r.node)
	note("It then does this to the node, and waits for failback to bring the copies home:")
	for _, story := range r.chosen {
		note("  %-9s  %s", story.name, story.summary)
	}
	if r.switchesOff() {
		note("EVERY POD ON NODE %s WILL BE KILLED. No other VM runs there now. The commands are:", r.node)
		note("  shut down  %s\n  power off  %s\n  power on   %s", r.shutdown, r.powerOff, r.powerOn)
	}
	note("It also creates, and deletes at the end:\n  PriorityClass %s", r.id)
	for _, c := range r.model.companions {
		note("  %s %s", c.kind, c.object.GetName())
	}
	for _, claim := range r.model.sharedClaims {
		note("The copies read claim %s, and never write to it.", claim)
	}
	var away []string
	for _, row := range report.StatusOf(s, s.TakenAt).Away {
		if row.Home == r.node {
			away = append(away, row.Namespace+"/"+row.Name)
		}
	}
	if len(away) > 0 {
		note("When the node comes back, failback may also bring home these VMs of yours: %s.", text.SomeOf(away))
	}
	note("It evicts no other VM. Ctrl-C stops it, and undoes everything.")
}
