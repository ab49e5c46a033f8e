package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/bootwatch"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/webhook"
)

func (a *app) webhook() *cobra.Command {
	var options webhook.Options
	cmd := &cobra.Command{
		Use:     "webhook",
		Short:   "Serve admission and metrics, and keep the CronJob's schedule (the Deployment runs this)",
		Example: "  failback webhook --cert-dir /etc/failback/tls --address :9443",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringVar(&options.Address, "address", "127.0.0.1:9443", "Where to serve admission")
	cmd.Flags().StringVar(&options.MetricsAddress, "metrics-address", "127.0.0.1:8080", "Where to serve /metrics, /healthz and /readyz")
	cmd.Flags().StringVar(&options.CertDir, "cert-dir", "/etc/failback/tls", "Folder with tls.crt and tls.key")
	return a.service(cmd, func(cmd *cobra.Command, c *kube.Client) error { return webhook.Run(cmd.Context(), c, options) })
}

func (a *app) bootWatch() *cobra.Command {
	var options bootwatch.Options
	cmd := &cobra.Command{
		Use:     "boot-watch",
		Short:   "Notice returns, wait for the gates and start the Job (the CronJob runs this)",
		Example: "  failback boot-watch --logging-format json",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&options.SelfHeal, "self-heal", false, "Restore the Job's ServiceAccount, ClusterRole and binding if they are missing")
	return a.service(cmd, func(cmd *cobra.Command, c *kube.Client) error { return bootwatch.Run(cmd.Context(), c, options) })
}

// service gives a command that runs in a pod its logging. Its last error is a log line like the others.
func (a *app) service(cmd *cobra.Command, run func(*cobra.Command, *kube.Client) error) *cobra.Command {
	cmd.Annotations = map[string]string{service: ""}
	format := cmd.Flags().String("logging-format", "text", "Log as text or json")
	verbosity := cmd.Flags().IntP("v", "v", 0, "Log verbosity; 2 adds a line for each VM")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options := &slog.HandlerOptions{Level: slog.Level(-*verbosity)}
		switch *format {
		case "text":
			klog.SetSlogLogger(slog.New(slog.NewTextHandler(a.errOut, options)))
		case "json":
			klog.SetSlogLogger(slog.New(slog.NewJSONHandler(a.errOut, options)))
		default:
			return badInput(fmt.Errorf("--logging-format %q is neither text nor json", *format))
		}
		a.inPod = true
		c, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		if err := run(cmd, c); err != nil {
			klog.ErrorS(err, "Failed", "command", cmd.Name())
			return exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}
