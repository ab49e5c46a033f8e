// Command descheduler is the upstream descheduler, with its flags and policies, plus failback's
// plugins. Unlike upstream's, it exits non-zero if a move failed or if it lacks a right.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/descheduler/cmd/descheduler/app"
	"sigs.k8s.io/descheduler/cmd/descheduler/app/options"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/text"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := execute(ctx)
	stop()
	if err != nil {
		klog.ErrorS(errors.New(text.OneLine(err)), "The run failed")
	}
	logs.FlushLogs()
	if err != nil {
		os.Exit(1)
	}
}

func execute(ctx context.Context) error {
	server, err := options.NewDeschedulerServer()
	if err != nil {
		return err
	}
	gates, logging := featuregate.NewFeatureGate(), logsapi.NewLoggingConfiguration()
	if err := logsapi.AddFeatureGates(gates); err != nil {
		return err
	}
	var narrowCache bool
	cmd := &cobra.Command{
		Use:           "descheduler",
		Short:         "The Kubernetes descheduler, with the plugins KubevirtFailback and KubevirtMigrationAware",
		Example:       "  descheduler --kubeconfig ~/.kube/config --policy-config-file policy.yaml --secure-port 0 --dry-run",
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logs.InitLogs()
			if err := logsapi.ValidateAndApply(logging, gates); err != nil {
				return fmt.Errorf("logging flags: %w", err)
			}
			ctrllog.SetLogger(klog.Background())
			if server.ClientConnection.Kubeconfig == "" {
				server.ClientConnection.Kubeconfig = os.Getenv(clientcmd.RecommendedConfigPathEnvVar)
			}
			return run(cmd.Context(), server, narrowCache)
		},
	}
	server.AddFlags(cmd.Flags())
	cmd.Flags().BoolVar(&narrowCache, names.FlagNarrowCache, false,
		"Cache no pods or claims outside failback's namespace. Only for a policy whose one strategy is KubevirtFailback, run once")
	logsapi.AddFlags(logging, cmd.Flags())
	cmd.AddCommand(app.NewVersionCommand())
	return cmd.ExecuteContext(ctx)
}
