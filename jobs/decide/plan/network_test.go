package plan_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

func onNetwork(multus virtv1.MultusNetwork) func(*spec) {
	return func(s *spec) {
		s.Networks = append(s.Networks, virtv1.Network{Name: "second", NetworkSource: virtv1.NetworkSource{Multus: &multus}})
	}
}

func network(namespace, name string) func(scene) {
	return func(s scene) {
		s.Add(&snapshot.Network{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
	}
}

func TestTheNextPodNeedsItsNetworks(t *testing.T) {
	lan, shared := onNetwork(virtv1.MultusNetwork{NetworkName: "lan"}), onNetwork(virtv1.MultusNetwork{NetworkName: "infra/lan"})
	own, elsewhere := network(fixture.Namespace, "lan"), network("infra", "lan")
	unreadable := func(s scene) { s.Parts.Networks = snapshot.Failed("forbidden") }
	skips{
		"a restart":            {restartable().With(lan), elsewhere, plan.WouldNotReturn, "no NetworkAttachmentDefinition apps/lan"},
		"a migration":          {vm().With(lan), elsewhere, plan.MigrationRefused, "no NetworkAttachmentDefinition apps/lan"},
		"in another namespace": {restartable().With(shared), own, plan.WouldNotReturn, "infra/lan"},
		"a default network":    {restartable().With(onNetwork(virtv1.MultusNetwork{NetworkName: "lan", Default: true})), elsewhere, plan.WouldNotReturn, "apps/lan"},
		"they cannot be read":  {restartable().With(lan), unreadable, plan.Busy, "forbidden"},
	}.run(t)
	moving{
		"it is there":                          {guest: restartable().With(lan), given: own, want: state.Restart},
		"it is in the namespace that it names": {guest: vm().With(shared), given: elsewhere, want: state.Migrate},
		"only the template names a lost one":   {guest: vm(), given: both(elsewhere, editTemplate(lan)), want: state.Migrate},
		"Multus is not installed":              {guest: restartable().With(lan), want: state.Restart},
		"unreadable, for a VM that names none": {guest: restartable(), given: unreadable, want: state.Restart},
		"unreadable, for a migration":          {guest: vm().With(lan), given: unreadable, want: state.Migrate},
	}.run(t)
}
