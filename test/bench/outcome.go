package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
)

// scenario is some guests on b, and the state of their home, a.
type scenario struct {
	name   string
	guests []*fixture.Guest
	// taken is the memory that another pod uses at home.
	taken  string
	taint  corev1.TaintEffect
	cordon bool
}

func scenarios() []scenario {
	bridged := func(name string) *fixture.Guest { return fixture.VM(name).Bridged() }
	weighed := func(terms ...corev1.PreferredSchedulingTerm) func(string) *fixture.Guest {
		return func(name string) *fixture.Guest { return bridged(name).With(fixture.Weights(terms...)) }
	}
	everyNode := fixture.Weigh("a", 50)
	everyNode.Preference.MatchExpressions[0].Values = []string{"a", "b", "c"}
	five := fixture.Several(5, "vm", bridged)
	return []scenario{
		{name: "home has room", guests: five},
		{name: "home is cordoned", guests: five, cordon: true},
		{name: "home is tainted", guests: five, taint: corev1.TaintEffectNoSchedule},
		{name: "home is full", guests: five, taken: "64Gi"},
		{name: "room for 2 of 5", guests: five, taken: "61Gi"},
		{name: "home has a soft taint", guests: five[:4], taint: corev1.TaintEffectPreferNoSchedule},
		{name: "weight 1 beside 50 for all", guests: fixture.Several(2, "vm", weighed(fixture.Weigh("a", 1), everyNode)), taken: "32Gi"},
		{name: "weights 100 and 90", guests: fixture.Several(3, "vm", weighed(fixture.Weigh("a", 100), fixture.Weigh("b", 90))), taken: "32Gi"},
		{name: "weights 100 and 50", guests: fixture.Several(3, "vm", weighed(fixture.Weigh("a", 100), fixture.Weigh("b", 50))), taken: "32Gi"},
		{name: "bare, Manual, Once, RerunOnFailure", guests: []*fixture.Guest{
			fixture.VMI("bare").Bridged(), bridged("manual").RunStrategy(virtv1.RunStrategyManual),
			bridged("once").RunStrategy(virtv1.RunStrategyOnce), bridged("rerun").RunStrategy(virtv1.RunStrategyRerunOnFailure),
		}},
		{name: "LiveMigrate, home is full", guests: []*fixture.Guest{fixture.VM("db").Eviction(virtv1.EvictionStrategyLiveMigrate)}, taken: "64Gi"},
		{name: "LiveMigrateIfPossible, cannot migrate", guests: []*fixture.Guest{bridged("db").Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)}},
	}
}

type fate struct{ home, forNothing, lost int }

func (f fate) String() string {
	return fmt.Sprintf("%d home, %d disturbed for nothing, %d lost", f.home, f.forNothing, f.lost)
}

func (b *bench) outcome(ctx context.Context) error {
	b.keepOnly()
	l, err := lab.Start(ctx, b.tools, lab.Options{})
	if err != nil {
		return err
	}
	defer l.Stop()
	if err := l.AddNodes(ctx, lab.Workers("a", "b", "c")...); err != nil {
		return err
	}
	err = errors.Join(l.Install(ctx, lab.DefaultOverlay), l.Suspend(ctx, true), l.Set(ctx, lab.Settings{"method": "migrate-or-restart"}))
	ourProgram, stockProgram, programErr := b.deschedulers(ctx, l)
	if err := errors.Join(err, programErr); err != nil {
		return err
	}
	for _, s := range scenarios() {
		ours, err := s.play(ctx, l, ourProgram)
		stock, stockErr := s.play(ctx, l, stockProgram)
		if err := errors.Join(err, stockErr); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		b.table.add("Outcome: "+s.name, ours.String(), "stock: "+stock.String())
	}
	return nil
}

func (s scenario) play(ctx context.Context, l *lab.Lab, p program) (f fate, err error) {
	if err := errors.Join(l.RemoveGuests(ctx), l.ForgetState(ctx), l.CreateAway(ctx, s.guests...)); err != nil {
		return f, err
	}
	if s.taken != "" {
		err = l.Client.Create(ctx, fixture.Pod("other", "a", s.taken))
	}
	_, tickErr := l.Tick(ctx)
	if err := errors.Join(err, tickErr, l.Taint(ctx, "a", corev1.Taint{Key: "repair", Effect: s.taint}), l.Cordon(ctx, "a", s.cordon)); err != nil {
		return f, err
	}
	if err := new(usage).measure(ctx, l, p); err != nil {
		return f, err
	}
	if err := untilCalm(ctx, l); err != nil {
		return f, err
	}
	places, err := l.Places(ctx)
	journal := l.Sim.Journal()
	for _, guest := range s.guests {
		switch place := places[guest.Name]; {
		case place == "a":
			f.home++
		case place == "":
			f.lost++
		case slices.Contains(journal.Evictions, guest.Name), slices.Contains(journal.Migrations, guest.Name):
			f.forNothing++
		}
	}
	return f, err
}

// untilCalm waits until several passes of the simulation in a row find every pod running or ended, and no migration under way.
func untilCalm(ctx context.Context, l *lab.Lab) error {
	const passes = 10
	calm := 0
	return lab.Until(ctx, "the guests have settled", func() (bool, error) {
		var pods corev1.PodList
		var migrations virtv1.VirtualMachineInstanceMigrationList
		err := errors.Join(l.Sim.Pass(ctx), l.Client.List(ctx, &pods, client.InNamespace(fixture.Namespace)), l.Client.List(ctx, &migrations))
		unsettled := func(pod corev1.Pod) bool {
			ready, _ := objects.PodReady(&pod)
			return !ready && !objects.PodEnded(&pod)
		}
		if calm++; slices.ContainsFunc(pods.Items, unsettled) || slices.ContainsFunc(migrations.Items, func(m virtv1.VirtualMachineInstanceMigration) bool { return !m.IsFinal() }) {
			calm = 0
		}
		return calm >= passes, err
	})
}
