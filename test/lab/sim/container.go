package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/test/lab/process"
)

// Container is a pod of failback's image, run as a local process from its spec: its command,
// arguments, environment, mounts and ServiceAccount token. Only paths and ports are rewritten.
type Container struct {
	// mountsAt is when its Secrets and ConfigMaps were last read.
	mountsAt time.Time
	*process.Process
	Pod *corev1.Pod
	dir string
	// addresses maps each declared port to its place on loopback.
	addresses map[int32]string
	// mounted is what each mounted file held when it was last written.
	mounted  map[string][]byte
	passed   bool
	closeTap func()
	started  chan struct{}
}

func runsForReal(pod *corev1.Pod) bool {
	return strings.Contains(pod.Spec.Containers[0].Image, "failback")
}

// LogOf returns the file that holds a pod's output.
func (s *Sim) LogOf(pod string) string { return filepath.Join(s.dir, pod+".log") }

// Containers returns the running processes of a component, such as webhook.
func (s *Sim) Containers(component string) (found []*Container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range s.pods {
		if c := state.container; c != nil && c.State() == nil && c.Component() == component {
			found = append(found, c)
		}
	}
	return found
}

// Component is webhook, boot-watch or descheduler.
func (c *Container) Component() string { return c.Pod.Labels["app.kubernetes.io/component"] }

// Address returns where a port, given by name or number, listens.
func (c *Container) Address(port intstr.IntOrString) string {
	for _, p := range c.Pod.Spec.Containers[0].Ports {
		if p.Name == port.String() || p.ContainerPort == port.IntVal {
			return c.addresses[p.ContainerPort]
		}
	}
	return ""
}

// MountDir returns the folder that stands for a volume.
func (c *Container) MountDir(volume string) string { return filepath.Join(c.dir, volume) }

func (s *Sim) startContainer(ctx context.Context, pod *corev1.Pod) (*Container, error) {
	c := &Container{
		Pod: pod.DeepCopy(), dir: filepath.Join(s.dir, string(pod.UID)),
		addresses: map[int32]string{}, mounted: map[string][]byte{}, closeTap: func() {}, started: make(chan struct{}),
	}
	if err := errors.Join(os.MkdirAll(c.dir, 0o700), c.refreshMounts(ctx, s.client)); err != nil {
		return nil, err
	}
	spec := pod.Spec.Containers[0]
	var rewrites []string
	for _, mount := range spec.VolumeMounts {
		rewrites = append(rewrites, mount.MountPath, c.MountDir(mount.Name))
	}
	for _, port := range spec.Ports {
		c.addresses[port.ContainerPort] = process.FreeAddress()
		rewrites = append(rewrites, fmt.Sprintf("=:%d", port.ContainerPort), "="+c.addresses[port.ContainerPort])
	}
	argv := slices.Concat(spec.Command, spec.Args)
	for i, arg := range argv {
		if argv[i] = strings.NewReplacer(rewrites...).Replace(arg); strings.Contains(argv[i], "=:") {
			return nil, fmt.Errorf("pod %s: %s listens on a port that the pod does not declare", pod.Name, arg)
		}
	}
	env, err := environment(pod)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(spec.VolumeMounts, func(m corev1.VolumeMount) bool { return strings.HasSuffix(m.MountPath, "/serviceaccount") }) {
		kubeconfig := filepath.Join(c.dir, "kubeconfig")
		if err := s.writeCredentials(ctx, c, kubeconfig); err != nil {
			return nil, err
		}
		env = append(env, "KUBECONFIG="+kubeconfig)
	}
	if c.Process, err = process.Start(s.LogOf(pod.Name), env, filepath.Join(s.bin, argv[0]), argv[1:]...); err != nil {
		c.closeTap()
		return nil, err
	}
	close(c.started)
	go func() {
		<-c.Done()
		s.ring()
	}()
	return c, nil
}

func (c *Container) stop() {
	c.Kill()
	c.closeTap()
}

func environment(pod *corev1.Pod) (env []string, err error) {
	spec := pod.Spec.Containers[0]
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}
	for key, value := range pod.Labels {
		fields["metadata.labels['"+key+"']"] = value
	}
	for _, v := range spec.Env {
		switch from := v.ValueFrom; {
		case from == nil:
		case from.FieldRef != nil && fields[from.FieldRef.FieldPath] != "":
			v.Value = fields[from.FieldRef.FieldPath]
		case from.ResourceFieldRef != nil && from.ResourceFieldRef.Resource == "limits.memory":
			v.Value = strconv.FormatInt(spec.Resources.Limits.Memory().Value(), 10)
		default:
			return nil, fmt.Errorf("pod %s: the lab cannot resolve the variable %s", pod.Name, v.Name)
		}
		env = append(env, v.Name+"="+v.Value)
	}
	return env, nil
}

func (s *Sim) writeCredentials(ctx context.Context, c *Container, path string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: c.Pod.Namespace, Name: c.Pod.Spec.ServiceAccountName}}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(30 * 24 * 3600)),
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: c.Pod.Name, UID: c.Pod.UID},
	}}
	if err := s.client.SubResource("token").Create(ctx, account, request); err != nil {
		return err
	}
	config, err := s.tapped(c)
	if err != nil {
		return err
	}
	config.BearerToken = request.Status.Token
	return WriteKubeconfig(path, config)
}

// WriteKubeconfig saves a server, its CA and a token.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "failback-lab"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// refreshMounts writes the files of Secrets and ConfigMaps that have changed.
func (c *Container) refreshMounts(ctx context.Context, reader client.Reader) error {
	if c.Process != nil && time.Since(c.mountsAt) < 2*time.Second {
		return nil
	}
	c.mountsAt = time.Now()
	for _, volume := range c.Pod.Spec.Volumes {
		secret, cm := &corev1.Secret{}, &corev1.ConfigMap{}
		var err error
		switch {
		case volume.Secret != nil:
			err = reader.Get(ctx, client.ObjectKey{Namespace: c.Pod.Namespace, Name: volume.Secret.SecretName}, secret)
		case volume.ConfigMap != nil:
			err = reader.Get(ctx, client.ObjectKey{Namespace: c.Pod.Namespace, Name: volume.ConfigMap.Name}, cm)
			secret.Data = map[string][]byte{}
			for name, text := range cm.Data {
				secret.Data[name] = []byte(text)
			}
		}
		if err != nil && c.Process == nil {
			return err
		}
		for name, data := range secret.Data {
			if path := filepath.Join(c.MountDir(volume.Name), name); !bytes.Equal(c.mounted[path], data) {
				c.mounted[path] = data
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// ready runs the probes until they have passed once. A pod that hangs later stays in its Service, as it would for a while.
func (c *Container) ready(ctx context.Context) bool {
	spec := c.Pod.Spec.Containers[0]
	c.passed = c.State() == nil && (c.passed || c.probe(ctx, spec.LivenessProbe) && c.probe(ctx, spec.ReadinessProbe))
	return c.passed
}

func (c *Container) probe(ctx context.Context, probe *corev1.Probe) bool {
	if probe == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+c.Address(probe.HTTPGet.Port)+probe.HTTPGet.Path, nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
