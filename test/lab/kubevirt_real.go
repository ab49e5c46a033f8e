package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/test/lab/process"
	"vmfailback.io/failback/test/lab/sim"
)

// EnvKubeVirt names the folder with the real KubeVirt. If it is empty, the lab runs its stand-in.
const EnvKubeVirt = "FAILBACK_LAB_KUBEVIRT"

// What that folder holds, beside the two programs.
const (
	crdsFile     = "kubevirt-crds.json"
	rbacFile     = "kubevirt-rbac.json"
	webhooksFile = "kubevirt-webhooks.json"
)

// findKubeVirt returns the folder with the real KubeVirt, or "" if none is named.
func findKubeVirt() (string, error) {
	dir := os.Getenv(EnvKubeVirt)
	if dir == "" {
		return "", nil
	}
	// go test runs in the package's folder, so a relative path would mean different things to different commands.
	if !filepath.IsAbs(dir) {
		return "", fmt.Errorf("%s is %q, which is not an absolute path", EnvKubeVirt, dir)
	}
	var lacking []string
	for _, name := range []string{virtController, virtAPI, crdsFile, rbacFile, webhooksFile} {
		info, err := os.Stat(filepath.Join(dir, name))
		isProgram := filepath.Ext(name) == ""
		switch {
		case err != nil || !info.Mode().IsRegular():
			lacking = append(lacking, name)
		case isProgram && info.Mode().Perm()&0o111 == 0:
			lacking = append(lacking, "the right to execute "+name)
		}
	}
	if len(lacking) > 0 {
		return "", fmt.Errorf("%s names %s, which lacks %s; docs/testing.md says what it must hold, or unset the variable to use the stand-in",
			EnvKubeVirt, dir, strings.Join(lacking, ", "))
	}
	return dir, nil
}

func (l *Lab) kubeVirtFile(name string) string { return filepath.Join(l.KubeVirt, name) }

// startRealKubeVirt runs each program under its own ServiceAccount, and returns the address of virt-api.
func (l *Lab) startRealKubeVirt(ctx context.Context) (string, error) {
	if _, err := l.Kubectl(ctx, "apply", "--server-side", "--validate=false", "-f", l.kubeVirtFile(rbacFile)); err != nil {
		return "", err
	}
	address := process.FreeAddress()
	if err := l.startVirtAPI(ctx, address); err != nil {
		return "", err
	}
	if err := l.registerRealWebhooks(ctx, address); err != nil {
		return "", fmt.Errorf("registering %s: %w", l.kubeVirtFile(webhooksFile), err)
	}
	return address, l.startVirtController(ctx)
}

func (l *Lab) startVirtAPI(ctx context.Context, address string) error {
	// virt-api exits if this is not there yet.
	err := Until(ctx, "the API server has published its proxy's CA", func() (bool, error) {
		published := &corev1.ConfigMap{}
		err := l.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "extension-apiserver-authentication"}, published)
		return published.Data["requestheader-client-ca-file"] != "", err
	})
	if err != nil {
		return err
	}
	certificate, key := l.path(servingCertificate), l.path(servingKey)
	err = l.startAs(ctx, "kubevirt-apiserver", virtAPI, address,
		"--tls-cert-file="+certificate, "--tls-key-file="+key, "--handler-cert-file="+certificate, "--handler-key-file="+key)
	if err != nil {
		return err
	}
	return l.untilUp(ctx, virtAPI, func() error { return l.expectAnswer(ctx, address, "/healthz", "") })
}

func (l *Lab) startVirtController(ctx context.Context) error {
	address := process.FreeAddress()
	// It exits if it loses its lease, and nothing here would start it again after an outage of the API server.
	err := l.startAs(ctx, "kubevirt-controller", virtController, address,
		"--prom-cert-file="+l.path(servingCertificate), "--prom-key-file="+l.path(servingKey), "--launcher-image=virt-launcher:simulated",
		"--leader-elect-lease-duration=2h", "--leader-elect-renew-deadline=1h")
	if err != nil {
		return err
	}
	return l.untilUp(ctx, virtController, func() error { return l.expectAnswer(ctx, address, "/leader", "true") })
}

func (l *Lab) startAs(ctx context.Context, account, program, address string, args ...string) error {
	const month = 30 * 24 * 3600
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(month))}}
	err := l.Client.SubResource("token").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: sim.KubeVirtNamespace, Name: account}}, request)
	if err != nil {
		return fmt.Errorf("%s must hold the ServiceAccount %s/%s: %w", l.kubeVirtFile(rbacFile), sim.KubeVirtNamespace, account, err)
	}
	config, kubeconfig := rest.AnonymousClientConfig(l.Config), l.path(program+".kubeconfig")
	config.BearerToken = request.Status.Token
	if err := sim.WriteKubeconfig(kubeconfig, config); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return err
	}
	return l.startWith([]string{"TMPDIR=" + l.Dir}, l.KubeVirt, program, append(args, "--kubeconfig="+kubeconfig, "--listen="+host, "--port="+port)...)
}

func (l *Lab) expectAnswer(ctx context.Context, address, path, text string) error {
	caller, err := rest.HTTPClientFor(rest.AnonymousClientConfig(l.Config))
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return err
	}
	response, err := caller.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !strings.Contains(string(body), text)) {
		err = fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return err
}

// registerRealWebhooks points each rule at this lab's virt-api, whatever server the file names.
func (l *Lab) registerRealWebhooks(ctx context.Context, address string) error {
	text, err := os.ReadFile(l.kubeVirtFile(webhooksFile))
	if err != nil {
		return err
	}
	var list struct {
		Items []struct {
			metav1.TypeMeta
			Metadata metav1.ObjectMeta
			Webhooks []map[string]any
		}
	}
	if err := json.Unmarshal(text, &list); err != nil {
		return err
	}
	if len(list.Items) == 0 {
		return errors.New("it is not a List of webhook configurations")
	}
	for _, item := range list.Items {
		for _, webhook := range item.Webhooks {
			path, err := webhookPath(webhook)
			if err != nil {
				return err
			}
			webhook["clientConfig"] = map[string]any{"url": "https://" + address + path, "caBundle": l.encodedCA()}
		}
		configuration := &unstructured.Unstructured{Object: map[string]any{"webhooks": item.Webhooks}}
		configuration.SetGroupVersionKind(item.GroupVersionKind())
		configuration.SetName(item.Metadata.Name)
		if err := l.Client.Create(ctx, configuration); err != nil {
			return err
		}
	}
	return nil
}

func webhookPath(webhook map[string]any) (string, error) {
	if path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path"); path != "" {
		return path, nil
	}
	text, _, _ := unstructured.NestedString(webhook, "clientConfig", "url")
	address, err := url.Parse(text)
	if err != nil || address.Path == "" {
		return "", fmt.Errorf("webhook %v has no path in its clientConfig", webhook["name"])
	}
	return address.Path, nil
}
