package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // As kubectl does.
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
)

// version is set at link time.
var version = "dev"

// app holds what all commands share.
type app struct {
	in          io.Reader
	out, errOut io.Writer
	kubeconfig  string
	overrides   clientcmd.ConfigOverrides
	// namespace is where failback is installed.
	namespace string
	// inPod is set for the commands that the manifests run. Those may pass no connection flag: most turn off the in-cluster configuration.
	inPod bool
	// started says that the command line was accepted.
	started bool
	// interruptible is called before any command but those.
	interruptible func()
}

// takesNamespace marks the commands for which -n picks VMs.
const takesNamespace = "takes-namespace"

// service marks the commands that run in pods, and take their time to stop.
const service = "service"

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "failback",
		Short: "Bring KubeVirt VMs back to their home nodes",
		Long: `failback brings KubeVirt VMs back to their home nodes, once those are fit to take them.

Exit codes: 0 success, 1 failure, 2 bad flags or input, 3 the install has a problem.`,
		Example: `  failback check     # prove that the install works
  failback status    # who is away, and why
  failback run --wait`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if _, takes := cmd.Annotations[takesNamespace]; cmd.Flags().Changed("namespace") && !takes {
				return errors.New("this command covers the whole cluster, so it takes no --namespace; name the install's with --failback-namespace")
			}
			if err := errors.Join(cmd.ValidateFlagGroups(), cmd.ValidateRequiredFlags()); err != nil {
				return err
			}
			a.started = true
			if _, isService := cmd.Annotations[service]; !isService {
				a.interruptible()
			}
			return nil
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.namespace, "failback-namespace", "", "Namespace that failback is installed in (default: $"+names.EnvNamespace+", or where its webhook is)")
	flags.StringVar(&a.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file")
	connection := clientcmd.RecommendedConfigOverrideFlags("")
	connection.ClusterOverrideFlags.APIServer.ShortName = "s"
	connection.ContextOverrideFlags.Namespace.Description = "Namespace of the VMs, for the commands that pick some"
	clientcmd.BindOverrideFlags(&a.overrides, flags, connection)
	// They work as in kubectl, but would bury each command's own flags in its help.
	for _, name := range []string{
		"as", "as-uid", "as-group", "certificate-authority", "client-certificate", "client-key", "cluster", "disable-compression",
		"insecure-skip-tls-verify", "password", "proxy-url", "server", "tls-server-name", "token", "user", "username",
	} {
		flags.Lookup(name).Hidden = true
	}
	root.SetUsageTemplate(root.UsageTemplate() + "\nkubectl's other connection flags, such as --server, --token and --as, work too.\n")
	root.AddCommand(a.status(), a.plan(), a.snapshot(), a.run(), a.evacuate(), a.cancel(), a.wait(), a.rehome(), a.forget(), a.history(), a.pause(), a.resume(), a.setHome(), a.check(), a.unstamp(),
		a.webhook(), a.bootWatch(), a.version())
	return root
}

func (a *app) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &a.overrides)
}

func (a *app) connect(ctx context.Context) (*kube.Client, error) {
	config, err := a.clientConfig().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("no cluster is configured; set KUBECONFIG or give --kubeconfig")
	}
	if err != nil {
		return nil, badInput(err)
	}
	config.QPS, config.Burst, config.UserAgent = 50, 200, "failback/"+version
	config.DisableCompression = config.DisableCompression || a.inPod
	ctrllog.SetLogger(klog.Background())
	return kube.NewForInstall(ctx, config, a.namespace)
}

// connected adapts a command that needs the cluster.
func (a *app) connected(run func(cmd *cobra.Command, c *kube.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect(cmd.Context())
		if err != nil {
			return err
		}
		return run(cmd, c, args)
	}
}

// acceptAllNamespaces spares a kubectl habit an error.
func acceptAllNamespaces(cmd *cobra.Command) {
	cmd.Flags().BoolP("all-namespaces", "A", true, "Has no effect: without -n or a VM's name, every namespace is covered")
}

func (a *app) version() *cobra.Command {
	format := outputTable
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  failback version -o json", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			info := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return render(a.out, format, info, func(t *table) { t.line(fmt.Sprintf("failback %s (%s, %s)", info.Version, info.Go, info.Platform)) })
		},
	}
	format.addTo(cmd)
	return cmd
}
