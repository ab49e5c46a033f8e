package sim

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

// Loopback is the external name of a Service whose ports are this machine's own.
const Loopback = "localhost"

// Router stands in for the cluster network. The API server tunnels through it with HTTP CONNECT, so
// it reaches a webhook by the real Service, under the certificate's real name.
func (s *Sim) Router() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		address := s.resolve(r.Context(), r.RequestURI)
		if address == "" {
			http.Error(w, "the Service has no ready pod", http.StatusBadGateway)
			return
		}
		backend, err := net.Dial("tcp", address)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer func() { _ = backend.Close() }()
		caller, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer func() { _ = caller.Close() }()
		_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(backend, caller)
			_ = backend.Close()
		}()
		_, _ = io.Copy(caller, backend)
	})
}

func (s *Sim) resolve(ctx context.Context, target string) string {
	var services corev1.ServiceList
	if s.client.List(ctx, &services) != nil {
		return ""
	}
	s.shared.Lock()
	defer s.shared.Unlock()
	for _, service := range services.Items {
		for _, port := range service.Spec.Ports {
			number := strconv.Itoa(int(port.Port))
			if service.Spec.ExternalName == Loopback && net.JoinHostPort(Loopback, number) == target {
				return net.JoinHostPort("127.0.0.1", number)
			}
			if net.JoinHostPort(service.Spec.ClusterIP, number) != target {
				continue
			}
			for _, c := range s.endpoints {
				if c.Pod.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(c.Pod.Labels)) {
					return c.Address(port.TargetPort)
				}
			}
		}
	}
	return ""
}

// Tap sees the API requests of the pods that start while it is set. Either function may be nil.
type Tap struct {
	// Before may block the request.
	Before func(*Container, *http.Request)
	// After is called when the server has answered, before the pod knows.
	After func(*Container, *http.Request)
}

// SetTap sets or, with nil, removes the tap.
func (s *Sim) SetTap(tap *Tap) {
	s.shared.Lock()
	defer s.shared.Unlock()
	s.tap = tap
}

// tapped returns the server that a new container should talk to.
func (s *Sim) tapped(c *Container) (*rest.Config, error) {
	s.shared.Lock()
	tap := s.tap
	s.shared.Unlock()
	config := rest.AnonymousClientConfig(s.config)
	if tap == nil || c.Component() == "webhook" { // The webhook outlives any test.
		return config, nil
	}
	proxy, err := ProxyTo(config)
	if err != nil {
		return nil, err
	}
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		if tap.After != nil {
			tap.After(c, response.Request)
		}
		return nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if <-c.started; tap.Before != nil {
			tap.Before(c, r)
		}
		proxy.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, proxy.ErrorLog
	server.StartTLS()
	c.closeTap = sync.OnceFunc(func() { go server.Close() })
	config.Host, config.CAData = server.URL, CertificateOf(server)
	return config, nil
}

// ProxyTo returns a proxy for an API server. It adds no credentials, so each caller keeps its own rights.
func ProxyTo(config *rest.Config) (*httputil.ReverseProxy, error) {
	upstream, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(config))
	return proxy, err
}

// CertificateOf returns a test server's certificate as PEM.
func CertificateOf(server *httptest.Server) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}
