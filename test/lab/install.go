package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab/sim"
)

// DefaultOverlay is the usual install, relative to the source tree.
const DefaultOverlay = "kustomize/overlays/default"

// Platform returns the manifest of a simulated part: kubevirt-crds, kubevirt or longhorn.
func Platform(name string) string { return filepath.Join("test", "lab", "platform", name+".yaml") }

func (l *Lab) installCRDs(ctx context.Context) error {
	// Validating would have the API server build its OpenAPI, which is slow with KubeVirt's real schemas.
	args := []string{"apply", "--server-side", "--validate=false", "-f", l.KubeVirtCRDs()}
	for _, kind := range []string{"certificates", "certificaterequests", "issuers", "clusterissuers"} {
		args = append(args, "-f", filepath.Join(l.Helpers, "crds", "cert-manager.io_"+kind+".yaml"))
	}
	if _, err := l.Kubectl(ctx, args...); err != nil {
		return err
	}
	return Until(ctx, "every CRD is established", func() (bool, error) { // `kubectl wait` fails on one that has no conditions yet.
		states, err := l.Kubectl(ctx, "get", "crd", "-o", `jsonpath={range .items[*]}[{.status.conditions[?(@.type=="Established")].status}]{end}`)
		return strings.ReplaceAll(states, "[True]", "") == "", err
	})
}

func (l *Lab) createNamespaces(ctx context.Context) error {
	return errors.Join(
		l.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: sim.LonghornNamespace}}),
		l.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fixture.Namespace, Labels: map[string]string{names.Enabled: "true"}}}))
}

// InstallLonghorn adds the simulated Longhorn, and waits until its pods run.
func (l *Lab) InstallLonghorn(ctx context.Context) error {
	if _, err := l.Kubectl(ctx, "apply", "-f", Platform("longhorn")); err != nil {
		return err
	}
	return l.untilDaemonsRun(ctx)
}

// SetVolume sets the robustness of the Longhorn volume behind a claim from fixture.Volume.
func (l *Lab) SetVolume(ctx context.Context, claim, robustness string) error {
	return sim.ApplyLonghorn(ctx, l.Client, "Volume", "handle-"+claim, fmt.Sprintf(`{"state":"attached","robustness":%q}`, robustness))
}

// Install runs `kubectl apply -k`, and waits until a VMI in the guests' namespace would be stamped.
func (l *Lab) Install(ctx context.Context, overlay string) error {
	if _, err := l.Kubectl(ctx, "apply", "-k", overlay); err != nil {
		return err
	}
	return l.UntilStamping(ctx)
}

// UntilStamping waits until every replica of the webhook is ready, and the API server calls it.
func (l *Lab) UntilStamping(ctx context.Context) error {
	return Until(ctx, "the webhook stamps", func() (bool, error) {
		deployment, vmi := &appsv1.Deployment{}, fixture.VMI("probe").Object()
		if err := l.Client.Get(ctx, l.Failback.Own(names.Webhook), deployment); err != nil || deployment.Status.ReadyReplicas != *deployment.Spec.Replicas {
			return false, err
		}
		err := l.Client.Create(ctx, vmi, client.DryRunAll)
		return vmi.GetAnnotations()[names.Evict] == "true", err
	})
}

// Settings are keys of failback-config.
type Settings map[string]string

// Quick shortens the waits, so that a story takes seconds.
var Quick = Settings{"settleTime": "1s", "pollInterval": "1s", "migrationCooldown": "2s"}

// Set changes settings.
func (l *Lab) Set(ctx context.Context, settings Settings) error {
	data, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	return l.Merge(ctx, &corev1.ConfigMap{ObjectMeta: l.Failback.OwnMeta(names.Config)}, `{"data":`+string(data)+`}`)
}

// Merge applies a JSON merge patch.
func (l *Lab) Merge(ctx context.Context, object client.Object, patch string) error {
	return l.Client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(patch)))
}

// Suspend stops or restarts the CronJob's own ticks.
func (l *Lab) Suspend(ctx context.Context, suspend bool) error {
	return l.Merge(ctx, &batchv1.CronJob{ObjectMeta: l.Failback.OwnMeta(names.BootWatch)}, fmt.Sprintf(`{"spec":{"suspend":%t}}`, suspend))
}
