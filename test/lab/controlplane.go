package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"vmfailback.io/failback/test/lab/process"
	"vmfailback.io/failback/test/lab/sim"
)

const apiServer = "kube-apiserver"

// lazyGC trades memory for processor time, which is what the tests wait for. failback's own programs never get it.
const lazyGC = "GOGC=300"

// oneThread keeps the servers of several labs from spinning for work on a small machine.
const oneThread = "GOMAXPROCS=1"

// The lab's servers share one certificate. It has a folder to itself, because KubeVirt reads it again whenever a file beside it changes.
const (
	servingDir         = "serving"
	servingCertificate = servingDir + "/tls.crt"
	servingKey         = servingDir + "/tls.key"
)

// CertDir holds a certificate and key that the lab trusts for any server on loopback.
func (l *Lab) CertDir() string { return l.path(servingDir) }

func (l *Lab) path(name string) string { return filepath.Join(l.Dir, name) }
func (l *Lab) routerSocket() string    { return l.path("router.sock") }

func (l *Lab) credentials(context.Context) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{virtAPIHost})
	if err != nil {
		return err
	}
	proxy, proxyKey, err := proxyCertificate()
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	if err := os.Mkdir(l.path(servingDir), 0o700); err != nil {
		return err
	}
	l.address = process.FreeAddress()
	l.Config = &rest.Config{Host: "https://" + l.address, BearerToken: rand.Text(), QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: certificate}}
	egress := `{"apiVersion":"apiserver.k8s.io/v1beta1","kind":"EgressSelectorConfiguration","egressSelections":[
		{"name":"cluster","connection":{"proxyProtocol":"HTTPConnect","transport":{"uds":{"udsName":%q}}}}]}`
	for name, content := range map[string][]byte{
		servingCertificate: certificate, servingKey: key, "signing.key": signingKey, "proxy.crt": proxy, "proxy.key": proxyKey,
		"tokens.csv":  []byte(l.Config.BearerToken + ",admin,admin,system:masters\n"),
		"egress.json": fmt.Appendf(nil, egress, l.routerSocket()),
	} {
		if err := os.WriteFile(l.path(name), content, 0o600); err != nil {
			return err
		}
	}
	return sim.WriteKubeconfig(l.Kubeconfig, l.Config)
}

// encodedCA returns the CA of the lab's servers, as a caBundle holds it.
func (l *Lab) encodedCA() string { return base64.StdEncoding.EncodeToString(l.Config.CAData) }

// start runs a program as the administrator.
func (l *Lab) start(dir, program string, args ...string) error {
	return l.startWith([]string{"KUBECONFIG=" + l.Kubeconfig}, dir, program, args...)
}

func (l *Lab) startWith(env []string, dir, program string, args ...string) error {
	if !l.options.StoreOnly { // The benchmark's clusters are too large for it.
		env = append(env, lazyGC, oneThread)
	}
	p, err := process.Start(l.path(program+".log"), env, filepath.Join(dir, program), args...)
	if err == nil {
		l.processes[program] = p
	}
	return err
}

func (l *Lab) startEtcd(ctx context.Context) error {
	clients, peers := process.FreeAddress(), "http://"+process.FreeAddress()
	l.etcd = "http://" + clients
	err := l.start(l.Helpers, "etcd", "--data-dir="+l.path("etcd"), "--unsafe-no-fsync", "--log-level=warn", "--quota-backend-bytes=8589934592",
		"--listen-client-urls="+l.etcd, "--advertise-client-urls="+l.etcd,
		"--listen-peer-urls="+peers, "--initial-advertise-peer-urls="+peers, "--initial-cluster=default="+peers)
	if err != nil {
		return err
	}
	return l.untilUp(ctx, "etcd", func() error {
		connection, err := net.Dial("tcp", clients)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// untilUp gives up at once if the program exits.
func (l *Lab) untilUp(ctx context.Context, program string, probe func() error) error {
	p := l.processes[program]
	err := Until(ctx, program+" is up", func() (bool, error) {
		if p.State() != nil {
			return true, nil
		}
		return true, probe()
	})
	if err != nil || p.State() != nil {
		return errors.Join(err, fmt.Errorf("%s did not come up; its log ends:\n%s", program, p.Tail()))
	}
	return nil
}

// StartAPIServer starts the API server, again after KillAPIServer.
func (l *Lab) StartAPIServer(ctx context.Context) error {
	_, port, _ := strings.Cut(l.address, ":")
	args := []string{
		"--etcd-servers=" + l.etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16", "--egress-selector-config-file=" + l.path("egress.json"),
		"--tls-cert-file=" + l.path(servingCertificate), "--tls-private-key-file=" + l.path(servingKey), "--cert-dir=" + l.Dir,
		"--authorization-mode=RBAC", "--token-auth-file=" + l.path("tokens.csv"), "--service-account-issuer=https://" + l.address,
		"--service-account-key-file=" + l.path("signing.key"), "--service-account-signing-key-file=" + l.path("signing.key"),
		"--proxy-client-cert-file=" + l.path("proxy.crt"), "--proxy-client-key-file=" + l.path("proxy.key"),
		"--requestheader-client-ca-file=" + l.path("proxy.crt"), "--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group", "--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--enable-admission-plugins=PodNodeSelector,OwnerReferencesPermissionEnforcement",
		"--default-not-ready-toleration-seconds=2", "--default-unreachable-toleration-seconds=2",
	}
	if l.options.StoreOnly {
		// No controller is there to make ServiceAccounts or to lift a new node's taint. The benchmark has a policy for a peer.
		args = append(args, "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
			"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	} else {
		args = append(args, "--enable-priority-and-fairness=false") // It only costs processor time here.
	}
	if err := l.start(l.Kubernetes, apiServer, args...); err != nil {
		return err
	}
	clientset, err := kubernetes.NewForConfig(l.Config)
	if err != nil {
		return err
	}
	l.rest = clientset.RESTClient()
	return l.untilUp(ctx, apiServer, func() error { return l.rest.Get().AbsPath("/readyz").Do(ctx).Error() })
}

// KillAPIServer kills the API server. Its data stays in etcd.
func (l *Lab) KillAPIServer() { l.processes[apiServer].Kill() }

// KillCertManager kills cert-manager for good.
func (l *Lab) KillCertManager() { l.processes["certmanager"].Kill() }

func (l *Lab) startControllers(context.Context) error {
	common := []string{"--kubeconfig=" + l.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"}
	return errors.Join(
		l.start(l.Kubernetes, "kube-scheduler", common...),
		l.start(l.Kubernetes, "kube-controller-manager", append(common,
			"--controllers=cronjob,job,deployment,replicaset,daemonset,disruption,garbagecollector,namespace,serviceaccount,podgc,"+
				"nodelifecycle,taint-eviction-controller,persistentvolume-binder,pvc-protection,pv-protection,resourcequota",
			"--node-monitor-period=1s", "--node-eviction-rate=10", "--pvclaimbinder-sync-period=1s",
			"--node-monitor-grace-period="+cmp.Or(l.options.NodeGrace, 8*time.Second).String())...),
		l.start(l.Helpers, "certmanager"))
}
