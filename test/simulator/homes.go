package simulator

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// This file keeps each remembered home by what the simulated people meant, and holds the record to that: promise 6.

// intent is a person's migration off a well home, from when it is asked for until a replica of the webhook has seen it end.
type intent struct {
	*migration
	from *node
	// obscured says that something has happened since which hides what was meant. The home may then stay.
	obscured bool
}

// migrateByHand moves any guest to any node. Only off a well home does that mean a new home.
func (s *simulation) migrateByHand() func() {
	m := s.migrateSomeGuest("by-hand-")
	if m == nil {
		return nil
	}
	g, from := m.instance.guest, m.instance.node
	if g.rank(from) > 0 && from.isWell() {
		// A trouble that has only just ended may be dated too late by whoever looks every few minutes.
		g.intent = &intent{migration: m, from: from, obscured: s.judge.sightedAt.Before(from.troubledAt) || s.judge.observedAt.Before(from.troubledAt) ||
			s.now.Sub(from.troubledAt) < doubtAfterTrouble}
	}
	return nil
}

const doubtAfterTrouble = 12 * time.Minute

// updateWorkload is one of KubeVirt's own migrations, which means nothing.
func (s *simulation) updateWorkload() func() {
	if m := s.migrateSomeGuest("update-"); m != nil {
		m.object.Annotations = labels.Set{virtv1.WorkloadUpdateMigrationAnnotation: ""}
	}
	return nil
}

func (s *simulation) migrateSomeGuest(prefix string) *migration {
	g, to := pick(s.random, s.guests...), pick(s.random, s.nodes...)
	if !g.remembered || !g.migrates || len(g.instances) != 1 || g.intent != nil {
		return nil
	}
	i := g.instances[0]
	if i.node == nil || i.node == to || s.migrating(i) || i.terminating() {
		return nil
	}
	s.migrate(i, to, s.name(prefix), nil)
	return s.migrations[len(s.migrations)-1]
}

func (n *node) isWell() bool { return n.up && !n.cordoned && !n.tainted }

// noteIntents runs before every step.
func (s *simulation) noteIntents() {
	for _, n := range s.nodes {
		if !n.isWell() {
			n.troubledAt = s.now
		}
	}
	for _, g := range s.guests {
		if in := g.intent; in != nil {
			troubled := !in.from.troubledAt.Before(in.object.CreationTimestamp.Time)
			in.obscured = in.obscured || troubled || !slices.Contains(g.instances, in.instance) || in.done() && in.instance.node != in.target
		}
	}
}

func (in *intent) done() bool { return in.object.Status.Phase == virtv1.MigrationSucceeded }

// noteAWitness settles the intents that a replica has now had its chance to see.
func (s *simulation) noteAWitness() {
	s.judge.sightedAt = s.now
	for _, g := range s.guests {
		in := g.intent
		if in == nil || !in.object.IsFinal() && slices.Contains(s.migrations, in.migration) {
			continue
		}
		if in.done() && !in.obscured && g.homes[0] != in.target.name {
			s.fail("%s was migrated off its well home to %s, and the record has not followed", g.Name, in.target.name)
		}
		g.intent = nil
	}
}

// storeHomes holds every write to the truth: no home is lost, none is invented, and each change is told.
func (s *simulation) storeHomes(record *homes.Record, events []objects.Event) {
	s.logf("the record of homes is written")
	for _, g := range s.guests {
		vm, before := record.VMs[g.key()], s.homes.VMs[g.key()]
		if vm.Away != nil && before.Away == nil {
			s.tally["left "+string(vm.Away.Cause)]++
		}
		if in := g.intent; in != nil && in.done() && vm.Home == in.target.name {
			g.homes = []string{in.target.name}
			s.tally["home changed by hand"]++
		}
		isAboutIt := func(e objects.Event) bool { return e.About.Name == g.Name }
		if g.remembered && before.Home != "" && vm.Home != before.Home && !slices.ContainsFunc(events, isAboutIt) {
			s.fail("the home of %s has changed with no event", g.Name)
		}
	}
	for _, n := range s.nodes {
		for _, p := range record.Nodes[n.name].Troubles {
			if p.Cause.IsDrain() && p.From.After(s.homes.Nodes[n.name].Latest(p.Cause).From) {
				s.judge.returns[n]++ // News of a drain that comes late is served as one more return.
			}
		}
	}
	s.homes = record
	s.changes++
}

// checkHomes is promise 6.
func (s *simulation) checkHomes() {
	for _, g := range s.guests {
		recorded := s.homes.VMs[g.key()].Home
		if g.remembered && len(g.homes) > 0 && recorded != "" && recorded != g.homes[0] {
			s.fail("the home of %s is %s, but the record says %s", g.Name, g.homes[0], recorded)
		}
	}
}

// unrecorded names a guest whose home the record lacks, or returns "".
func (s *simulation) unrecorded() string {
	for _, g := range s.guests {
		if g.remembered && len(g.homes) > 0 && (s.homes.VMs[g.key()].Home == "" || g.intent != nil) {
			return "the record does not have the home of " + g.Name
		}
	}
	return ""
}

// rehome is an operator's command.
func (s *simulation) rehome() func() {
	g, to := pick(s.random, s.guests...), pick(s.random, s.nodes...)
	if !g.remembered || len(g.homes) == 0 || g.intent != nil || len(s.stored.InFlight) > 0 {
		return nil
	}
	view := s.whole()
	view.Placements = home.Placements(view)
	places := slices.DeleteFunc(slices.Clone(view.Placements), func(p snapshot.Placement) bool { return p.Owner.Name != g.Name })
	orders, err := home.Rehoming(view, places, "", "", to.name)
	record := cloneRecord(s.homes)
	if err != nil || len(orders.Apply(record, s.now)) == 0 {
		return nil
	}
	g.homes, s.homes = []string{to.name}, record
	delete(s.judge.detours, g)
	s.changes++
	s.webhook.record, s.webhook.unwritten = cloneRecord(record), false
	return nil
}
