package lab

import (
	"context"
	"crypto/tls"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/test/lab/sim"
)

const (
	evictions  = "pods/eviction"
	instances  = "virtualmachineinstances"
	migrations = "virtualmachineinstancemigrations"
)

// restartStored matches the update by which virt-api stores a stop and a start request.
const restartStored = `object.?status.?stateChangeRequests.orValue([]).size() == 2 &&
	oldObject.?status.?stateChangeRequests.orValue([]).size() == 0`

// Hook returns a webhook that fails closed, for creates of one resource.
func Hook(name, url string, ca []byte, group, resource string) admissionv1.MutatingWebhook {
	return admissionv1.MutatingWebhook{
		Name: name + ".lab.vmfailback.io", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNoneOnDryRun),
		ClientConfig: admissionv1.WebhookClientConfig{URL: &url, CABundle: ca},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}},
	}
}

// onUpdate turns a Hook to the updates that match a CEL expression.
func onUpdate(hook admissionv1.MutatingWebhook, expression string) admissionv1.MutatingWebhook {
	hook.Rules[0].Operations = []admissionv1.OperationType{admissionv1.Update}
	hook.MatchConditions = []admissionv1.MatchCondition{{Name: "matches", Expression: expression}}
	return hook
}

func (l *Lab) register(ctx context.Context, name string, hooks ...admissionv1.MutatingWebhook) error {
	return l.Client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: hooks})
}

// keepJournal hears of each request before virt-api can refuse it: mutating webhooks run first, in the order of their names.
func (l *Lab) keepJournal(ctx context.Context) error {
	server, kubeVirt := l.Serve(l.Sim.JournalHooks()), virtv1.GroupVersion.Group
	hook := func(name, group, resource string) admissionv1.MutatingWebhook {
		return Hook(name, server.URL+"/"+name, sim.CertificateOf(server), group, resource)
	}
	return l.register(ctx, "journal",
		hook("eviction", "", evictions),
		hook("migration", kubeVirt, migrations),
		onUpdate(hook("restart", kubeVirt, "virtualmachines/status"), restartStored))
}

// startStandIn returns the address of the stand-in's virt-api. Its controllers run with the simulation.
func (l *Lab) startStandIn(ctx context.Context) (string, error) {
	certificate, err := tls.LoadX509KeyPair(l.path(servingCertificate), l.path(servingKey))
	if err != nil {
		return "", err
	}
	server, kubeVirt := l.Serve(l.Sim.VirtAPI(), certificate), virtv1.GroupVersion.Group
	hook := func(name, group, resource string) admissionv1.MutatingWebhook {
		return Hook(name, server.URL+"/"+name, l.Config.CAData, group, resource)
	}
	return server.Listener.Addr().String(), l.register(ctx, virtAPI,
		hook("eviction", "", evictions),
		hook("migration", kubeVirt, migrations),
		hook("new-vmi", kubeVirt, instances),
		onUpdate(hook("edited-vmi", kubeVirt, instances), sim.NotKubeVirt))
}
