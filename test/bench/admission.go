package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/process"
)

// unchanged is the path at which the peer answers with no patch.
const unchanged = "unchanged"

// serveFixedPatch is the least that a webhook can do: read the request's UID, and answer.
func serveFixedPatch(address, certDir string) error {
	patch := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations","value":{%q:"true",%q:"true"}}]`, names.Evict, names.Stamped))
	server := &http.Server{Addr: address, ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if json.NewDecoder(r.Body).Decode(&review) == nil {
			w.Header().Set("Content-Type", "application/json")
			change := fmt.Sprintf(`,"patchType":"JSONPatch","patch":%q`, patch)
			if r.URL.Path == "/"+unchanged {
				change = ""
			}
			_, _ = fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":true%s}}`, review.Request.UID, change)
		}
	})}
	return server.ListenAndServeTLS(filepath.Join(certDir, corev1.TLSCertKey), filepath.Join(certDir, corev1.TLSPrivateKeyKey))
}

// webhookAt returns the real webhook, with the lab's certificate.
func (c *cluster) webhookAt(ctx context.Context, address string) (program, error) {
	return c.installed(ctx, names.Webhook, "--address="+address, "--metrics-address="+process.FreeAddress(), "--cert-dir="+c.CertDir())
}

func only(namespace string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
}

// startWebhook runs it for the guests' namespace, and points its configuration straight at it.
func (c *cluster) startWebhook(ctx context.Context) (running *process.Process, url string, err error) {
	address, hooks := process.FreeAddress(), &admissionv1.MutatingWebhookConfiguration{}
	p, err := c.webhookAt(ctx, address)
	if err := errors.Join(err, c.Client.Get(ctx, client.ObjectKey{Name: names.Webhook}, hooks)); err != nil {
		return nil, "", err
	}
	url = "https://" + address + "/stamp"
	hooks.Webhooks[0].ClientConfig = admissionv1.WebhookClientConfig{URL: &url, CABundle: c.Config.CAData}
	hooks.Webhooks[0].NamespaceSelector = only(fixture.Namespace)
	if err := c.Client.Update(ctx, hooks); err != nil {
		return nil, "", err
	}
	if running, err = p.start(c.Lab); err != nil {
		return nil, "", err
	}
	return running, url, c.untilStamped(ctx, fixture.Namespace)
}

func (c *cluster) untilStamped(ctx context.Context, namespace string) error {
	return lab.Until(ctx, "a VMI in "+namespace+" is stamped", func() (bool, error) {
		vmi := fixture.VMI("probe").In(namespace).Object()
		err := c.Client.Create(ctx, vmi, client.DryRunAll)
		return vmi.GetAnnotations()[names.Evict] == "true", err
	})
}

// Each peer stamps in the namespace of its own name.
const unmutated, byPolicy, byFixedPatch, byOtherBuild = "none", "policy", "fixed", "other"

func (c *cluster) startPeers(ctx context.Context) (*process.Process, error) {
	self, err := os.Executable()
	for _, name := range []string{unmutated, byPolicy, byFixedPatch} {
		namespace := fixture.InScope(name)
		namespace.Labels[names.Enabled] = "false"
		err = errors.Join(err, c.Client.Create(ctx, namespace))
	}
	address := process.FreeAddress()
	_, policyErr := c.Kubectl(ctx, "apply", "-f", filepath.Join("test", "bench", "policy.yaml"))
	if err := errors.Join(err, policyErr, c.addHook(ctx, byFixedPatch, "https://"+address)); err != nil {
		return nil, err
	}
	running, err := program{path: self, args: []string{"-serve-fixed-patch", address, c.CertDir()}}.start(c.Lab)
	if err != nil {
		return nil, err
	}
	return running, errors.Join(c.untilStamped(ctx, byPolicy), c.untilStamped(ctx, byFixedPatch))
}

func (c *cluster) addHook(ctx context.Context, namespace, url string) error {
	hook := lab.Hook(namespace, url, c.Config.CAData, kube.VMIs.Group, kube.VMIs.Resource)
	hook.NamespaceSelector = only(namespace)
	return c.Client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: namespace}, Webhooks: []admissionv1.MutatingWebhook{hook}})
}

// startOtherBuild runs its webhook as one more peer, and leaves the manifests as they were.
func (c *cluster) startOtherBuild(ctx context.Context, other build) (*process.Process, error) {
	own, address := c.build, process.FreeAddress()
	if err := c.use(ctx, other); err != nil {
		return nil, err
	}
	p, err := c.webhookAt(ctx, address)
	err = errors.Join(err, c.Client.Create(ctx, fixture.InScope(byOtherBuild)), c.addHook(ctx, byOtherBuild, "https://"+address+"/stamp"))
	if err != nil {
		return nil, err
	}
	running, err := p.start(c.Lab)
	if err != nil {
		return nil, err
	}
	return running, errors.Join(c.untilStamped(ctx, byOtherBuild), c.use(ctx, own))
}

// admission leaves its servers to die with this process if it fails.
func (b *bench) admission(ctx context.Context) error {
	const createsPerRound = 400
	defer b.keepOnly()
	c, err := b.cluster(ctx, edge)
	if err != nil {
		return err
	}
	namespaces := []string{fixture.Namespace, unmutated, byPolicy, byFixedPatch}
	if b.other != nil {
		other, err := c.startOtherBuild(ctx, *b.other)
		if err != nil {
			return err
		}
		defer other.Kill()
		namespaces = append(namespaces, byOtherBuild)
	}
	ours, _, err := c.startWebhook(ctx)
	peer, peerErr := c.startPeers(ctx)
	if err := errors.Join(err, peerErr); err != nil {
		return err
	}
	defer ours.Kill()
	defer peer.Kill()
	medians, order := map[string]series{}, rand.New(rand.NewPCG(1, 1))
	for round := range b.rounds {
		times := map[string]series{}
		for i := range createsPerRound {
			for _, which := range order.Perm(len(namespaces)) {
				namespace := namespaces[which]
				vmi, began := fixture.VMI(fmt.Sprint("new-", round, "-", i)).In(namespace).Object(), time.Now()
				err := c.Client.Create(ctx, vmi)
				times[namespace] = append(times[namespace], milliseconds(time.Since(began)))
				if stamped := vmi.GetAnnotations()[names.Evict] == "true"; err != nil || stamped == (namespace == unmutated) {
					return errors.Join(err, fmt.Errorf("a VMI in %s has stamped=%t", namespace, stamped))
				}
			}
		}
		for namespace, all := range times {
			medians[namespace] = append(medians[namespace], all.median())
		}
	}
	b.table.compare("Median time to create a VMI", "ms", medians[fixture.Namespace], "fixed-patch webhook", medians[byFixedPatch])
	b.table.compare("The same", "ms", medians[fixture.Namespace], "no mutation", medians[unmutated])
	b.table.compare("The same", "ms", medians[fixture.Namespace], "MutatingAdmissionPolicy", medians[byPolicy])
	if b.other != nil {
		b.table.compare("The same", "ms", medians[fixture.Namespace], b.other.name, medians[byOtherBuild])
	}
	return nil
}

func (b *bench) load(ctx context.Context) error {
	const clients, requests = 50, 20_000
	b.keepOnly(large)
	c, err := b.cluster(ctx, large)
	if err != nil {
		return err
	}
	// The state is made as large as it gets.
	_, err = store.Update(ctx, c.Failback, func(st *state.State) {
		crowded := fixture.CrowdedState(c.nodes, c.vms)
		crowded.Origin = st.Origin
		*st = *crowded
	})
	vmi := &virtv1.VirtualMachineInstance{}
	if err := errors.Join(err, c.Client.Get(ctx, client.ObjectKey{Namespace: fixture.Namespace, Name: vmName(0)}, vmi)); err != nil {
		return err
	}
	vmi.Annotations, vmi.OwnerReferences = nil, nil
	object, err := json.Marshal(vmi)
	if err != nil {
		return err
	}
	body := fmt.Appendf(nil, `{"request":{"uid":"1","kind":{"kind":%q},"namespace":%q,"object":%s}}`, names.KindVMI, fixture.Namespace, object)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Config.CAData)
	var peaks series
	var failures atomic.Int32
	for range b.rounds {
		running, url, err := c.startWebhook(ctx)
		if err != nil {
			return err
		}
		var all sync.WaitGroup
		for range clients {
			all.Go(func() {
				own := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
				for range requests / clients {
					if !patches(own, url, body) {
						failures.Add(1)
					}
				}
			})
		}
		all.Wait()
		peaks = append(peaks, peakMiB(running))
		running.Kill()
	}
	b.table.add("Webhook, 50 clients, 20,000 requests, 10,000 VMs", fmt.Sprintf("%s, %d errors", peaks.in("MiB"), failures.Load()), "")
	return nil
}

func patches(c *http.Client, url string, body []byte) bool {
	response, err := c.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		return false
	}
	answer, err := io.ReadAll(response.Body)
	return errors.Join(err, response.Body.Close()) == nil && bytes.Contains(answer, []byte(`"patch":`))
}
