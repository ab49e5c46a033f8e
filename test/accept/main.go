// Command accept proves on the current cluster that failback brings VMs home. See docs/accept.md.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // As kubectl does.
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
)

const (
	exitFailed      = 1
	exitRefused     = 2
	exitInterrupted = 130
)

type options struct {
	manifest, namespace, node   string
	powerOff, powerOn, shutdown string
	stories, install            string
	timeout                     time.Duration
	yes                         bool
}

func main() {
	r, err := prepare(context.Background(), parseFlags())
	if err != nil {
		note("accept: %v. Nothing was changed.", err)
		os.Exit(exitRefused)
	}
	os.Exit(r.tellAll(interruptible()))
}

func parseFlags() (o options) {
	flag.StringVar(&o.manifest, "vm", "", "File with one VirtualMachine that can live-migrate (VM)")
	flag.StringVar(&o.namespace, "namespace", "", "Namespace for the copies of it (NAMESPACE)")
	flag.StringVar(&o.node, "node", "", "The one node that may be cordoned (NODE)")
	flag.StringVar(&o.powerOff, "power-off", "", "Shell command that cuts that node's power (POWER_OFF)")
	flag.StringVar(&o.powerOn, "power-on", "", "Shell command that switches it on (POWER_ON)")
	flag.StringVar(&o.shutdown, "shutdown", "", "Shell command that shuts it down for the reboot, if not --power-off (SHUTDOWN)")
	flag.StringVar(&o.stories, "stories", "", "Only these stories, separated by commas (STORIES)")
	flag.StringVar(&o.install, "failback-namespace", "", "Namespace that failback is installed in, if not that of its webhook ("+names.EnvNamespace+")")
	// Shorter than the shipped cooldown, so that a VM cannot pass by sitting one out.
	flag.DurationVar(&o.timeout, "timeout", 14*time.Minute, "The longest that one step may take (TIMEOUT)")
	flag.BoolVar(&o.yes, "yes", false, "Do not ask first (YES=1)")
	flag.Parse()
	o.shutdown = cmp.Or(o.shutdown, o.powerOff)
	return o
}

func (o options) validate() error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("%q is not a flag; put quotes around a command", flag.Arg(0))
	case o.manifest == "" || o.namespace == "" || o.node == "":
		return errors.New("give VM, NAMESPACE and NODE (--vm, --namespace and --node)")
	case (o.powerOff == "") != (o.powerOn == ""), o.shutdown != "" && o.powerOn == "":
		return errors.New("to switch the node off, give both POWER_OFF and POWER_ON (--power-off and --power-on)")
	case o.timeout <= 0:
		return errors.New("TIMEOUT (--timeout) must be positive, such as 30m")
	}
	return nil
}

// prepare checks everything that it can, says what will happen, and asks. It changes nothing.
func prepare(ctx context.Context, o options) (*run, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	r := newRun(o)
	var err error
	if r.chosen, err = chooseStories(o); err != nil {
		return nil, err
	}
	if r.model, err = readManifest(o.manifest); err != nil {
		return nil, fmt.Errorf("%s: %w", o.manifest, err)
	}
	if r.client, err = connect(ctx, o.install); err != nil {
		return nil, err
	}
	s, err := r.preflight(ctx)
	if err != nil {
		return nil, err
	}
	r.announce(s)
	if !o.yes && !confirmed() {
		return nil, errors.New("the answer was not yes; YES=1 (--yes) skips the question")
	}
	return r, nil
}

func connect(ctx context.Context, install string) (*kube.Client, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG")
	}
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst, config.Timeout = 50, 200, time.Minute
	ctrllog.SetLogger(klog.Background())
	return kube.NewForInstall(ctx, config, install)
}

func confirmed() bool {
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No input is a no.
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

// interruptible returns a context that a signal ends. No later signal cuts the clean-up short.
func interruptible() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Ctrl-C also ends a tee that reads our output.
	go func() {
		for range signals {
			cancel()
			note("Interrupted. Wait for the clean-up.")
		}
	}()
	return ctx
}

// note prints progress. Results go to standard output.
func note(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
