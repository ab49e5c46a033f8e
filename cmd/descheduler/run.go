package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/descheduler/cmd/descheduler/app"
	"sigs.k8s.io/descheduler/cmd/descheduler/app/options"
	"sigs.k8s.io/descheduler/pkg/descheduler"
	deschedulerclient "sigs.k8s.io/descheduler/pkg/descheduler/client"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/plugins"
)

func run(ctx context.Context, server *options.DeschedulerServer, narrowCache bool) error {
	if err := checkPolicy(server.PolicyConfigFile); err != nil {
		return err
	}
	if err := server.Apply(); err != nil {
		return err
	}
	client, err := deschedulerclient.CreateClient(server.ClientConnection, "descheduler")
	if err != nil {
		return err
	}
	descheduler.SetupPlugins()
	plugins.Register(pluginregistry.PluginRegistry)
	connection, _ := client.Discovery().RESTClient().(*rest.RESTClient)
	own, err := kube.Borrow(connection, names.Namespace())
	if err != nil {
		return err
	}
	restrain(pluginregistry.PluginRegistry, own, server.DryRun)
	var moveErr error
	keepError(pluginregistry.PluginRegistry, &moveErr)

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if err := probeRights(running, client, server.DryRun); err != nil {
			stop(err)
		}
	}()
	plain := !server.DryRun && server.DeschedulingInterval == 0 && !server.LeaderElection.LeaderElect && server.SecureServingInfo == nil
	if plain && narrowCache {
		err = runNarrow(running, server, client)
	} else {
		err = app.Run(running, server)
	}
	if cause := context.Cause(running); !errors.Is(cause, context.Canceled) && ctx.Err() == nil {
		err = errors.Join(err, cause)
	}
	return errors.Join(err, moveErr)
}

// checkPolicy refuses a policy other than the one that the Job was made for.
func checkPolicy(path string) error {
	policy, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("reading the policy that --policy-config-file names: %w", err)
	}
	if digest := os.Getenv(names.EnvPolicy); digest != "" && digest != trigger.PolicyDigest(string(policy)) {
		return fmt.Errorf("ConfigMap %s has changed since this Job was made, so it is left to the next Job", names.Policy)
	}
	return nil
}

// runNarrow spares the descheduler its cache of every pod and claim, which our policy never reads.
func runNarrow(ctx context.Context, server *options.DeschedulerServer, client kubernetes.Interface) error {
	policy, err := descheduler.LoadPolicyConfig(server.PolicyConfigFile, client, pluginregistry.PluginRegistry)
	if err != nil {
		return err
	}
	server.Client, server.DisableMetrics = narrowClient{client}, true
	return descheduler.RunDeschedulerStrategies(ctx, server, policy, "policy/v1")
}

// narrowClient lists pods and claims in failback's namespace only.
type narrowClient struct{ kubernetes.Interface }

func (c narrowClient) CoreV1() corev1client.CoreV1Interface { return narrowCore{c.Interface.CoreV1()} }

type narrowCore struct{ corev1client.CoreV1Interface }

func (c narrowCore) Pods(string) corev1client.PodInterface {
	return c.CoreV1Interface.Pods(names.Namespace())
}

func (c narrowCore) PersistentVolumeClaims(string) corev1client.PersistentVolumeClaimInterface {
	return c.CoreV1Interface.PersistentVolumeClaims(names.Namespace())
}

// probeRights finds a missing right, for which upstream would wait for ever.
func probeRights(ctx context.Context, client kubernetes.Interface, dryRun bool) error {
	core := client.CoreV1().RESTClient()
	cached := map[string]rest.Interface{"nodes": core, "pods": core, "persistentvolumeclaims": core}
	if dryRun {
		cached["namespaces"] = core
		cached["priorityclasses"] = client.SchedulingV1().RESTClient()
		cached["poddisruptionbudgets"] = client.PolicyV1().RESTClient()
	}
	for resource, group := range cached {
		if err := group.Get().Resource(resource).Param("limit", "1").Do(ctx).Error(); apierrors.IsForbidden(err) {
			return fmt.Errorf("%w; run `kubectl apply -k` again to restore ClusterRole %s", err, names.Descheduler)
		}
	}
	return nil
}

// keepError stores the error of KubevirtFailback, which upstream only logs.
func keepError(registry pluginregistry.Registry, into *error) {
	entry := registry[names.PluginFailback]
	build := entry.PluginBuilder
	entry.PluginBuilder = func(ctx context.Context, args runtime.Object, handle frameworktypes.Handle) (frameworktypes.Plugin, error) {
		built, err := build(ctx, args, handle)
		if strategy, ok := built.(frameworktypes.DeschedulePlugin); ok && err == nil {
			return reporting{strategy, into}, nil
		}
		return built, err
	}
	registry[names.PluginFailback] = entry
}

type reporting struct {
	frameworktypes.DeschedulePlugin
	err *error
}

func (r reporting) Deschedule(ctx context.Context, nodes []*corev1.Node) *frameworktypes.Status {
	status := r.DeschedulePlugin.Deschedule(ctx, nodes)
	if status != nil && status.Err != nil {
		*r.err = status.Err
	}
	return status
}
