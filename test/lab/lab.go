// Package lab is a cluster on loopback. Real: etcd, the API server with RBAC, the controller manager,
// the scheduler, cert-manager's controllers, and failback's own pods as local processes. Simulated:
// kubelets, virt-handler and Longhorn. virt-controller and virt-api are real if EnvKubeVirt is set.
package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/lab/process"
	"vmfailback.io/failback/test/lab/sim"
)

// Options shape a lab. The zero value is the usual one.
type Options struct {
	// NodeGrace is how long a silent node stays Ready. The default is 8 seconds.
	NodeGrace time.Duration
	// StoreOnly runs no controller and no simulation, so that objects stay as they are written.
	StoreOnly bool
}

// Lab is one running cluster.
type Lab struct {
	*Tools
	// Dir holds the logs and the data, and Kubeconfig the administrator's credentials.
	Dir, Kubeconfig string
	Config          *rest.Config
	// Client reaches any kind, and Failback is the client that failback's packages take. Both are the administrator.
	Client   client.WithWatch
	Failback *kube.Client
	Sim      *sim.Sim

	options   Options
	rest      rest.Interface
	etcd      string
	address   string
	processes map[string]*process.Process
	// closers run in reverse order.
	closers []func()
}

var quiet = sync.OnceFunc(func() {
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
})

// Start brings up a cluster with KubeVirt and cert-manager, no nodes, and no failback.
func Start(ctx context.Context, tools *Tools, options Options) (*Lab, error) {
	quiet()
	dir, err := os.MkdirTemp("", "failback-lab-")
	if err != nil {
		return nil, err
	}
	l := &Lab{Tools: tools, Dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), options: options, processes: map[string]*process.Process{}}
	steps := []func(context.Context) error{l.credentials, l.startEtcd, l.StartAPIServer, l.connect, l.installCRDs, l.installKubeVirt, l.createNamespaces}
	if !options.StoreOnly {
		steps = append(steps, l.startControllers, l.simulate, l.keepJournal, l.startKubeVirt)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			l.Stop()
			return nil, fmt.Errorf("starting the lab: %w", err)
		}
	}
	return l, nil
}

// Stop ends every process and removes the lab's files.
func (l *Lab) Stop() {
	for _, stop := range slices.Backward(l.closers) {
		stop()
	}
	for _, p := range l.processes {
		p.Kill()
	}
	_ = os.RemoveAll(l.Dir) // It is a temporary folder.
}

func (l *Lab) connect(context.Context) (err error) {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), virtv1.AddToScheme(kinds)); err != nil {
		return err
	}
	if l.Client, err = client.NewWithWatch(l.Config, client.Options{Scheme: kinds}); err != nil {
		return err
	}
	l.Failback, err = kube.New(l.Config, names.DefaultNamespace)
	return err
}

func (l *Lab) simulate(ctx context.Context) error {
	logFile, err := os.Create(filepath.Join(l.Dir, "sim.log"))
	if err != nil {
		return err
	}
	l.closers = append(l.closers, func() { _ = logFile.Close() })
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(logFile)))
	l.Sim, err = sim.New(l.Client, l.Config, sim.Options{Dir: l.Dir, Bin: l.Bin, Log: logger, RealKubeVirt: l.RealKubeVirt()})
	if err != nil {
		return err
	}

	listener, err := net.Listen("unix", l.routerSocket())
	if err != nil {
		return err
	}
	router := &http.Server{Handler: l.Sim.Router(), ReadHeaderTimeout: time.Minute}
	go func() { _ = router.Serve(listener) }()
	l.closers = append(l.closers, func() { _ = router.Close() })

	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	var done sync.WaitGroup
	done.Go(func() { l.Sim.Run(running) })
	l.closers = append(l.closers, done.Wait, stop)
	return nil
}

// Serve serves a handler over TLS until the lab stops. With no certificate it uses one of its own.
func (l *Lab) Serve(handler http.Handler, certificates ...tls.Certificate) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: certificates}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	l.closers = append(l.closers, server.Close)
	return server
}

// Kubectl runs kubectl as the administrator, in the source tree, and returns its standard output.
func (l *Lab) Kubectl(ctx context.Context, args ...string) (string, error) {
	cmd := l.Command(ctx, filepath.Join(l.Kubernetes, "kubectl"), append([]string{"--cache-dir", filepath.Join(l.Dir, "kubectl")}, args...)...)
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.Env = &out, &errOut, append(cmd.Env, lazyGC)
	if err := cmd.Run(); err != nil {
		return out.String(), fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, errOut.String())
	}
	return out.String(), nil
}

// Command prepares a program to run against the lab as the administrator.
func (l *Lab) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = l.Root, []string{"KUBECONFIG=" + l.Kubeconfig, "HOME=" + l.Dir, "PATH=" + os.Getenv("PATH")}
	return cmd
}

// Until waits for a condition. An error counts as not yet, and the last one is reported if time runs out.
func Until(ctx context.Context, what string, condition func() (bool, error)) error {
	const patience, longestPause = 3 * time.Minute, 250 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		done, err := condition()
		if done && err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(fmt.Errorf("waiting until %s: %w", what, ctx.Err()), err)
		case <-time.After(pause):
		}
	}
}
