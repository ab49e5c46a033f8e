// Package webhook is what the Deployment runs: the admission handlers, the record of homes, the schedule sync and the metrics.
package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	ctrlwebhook "sigs.k8s.io/controller-runtime/pkg/webhook"

	"vmfailback.io/failback/jobs/kube"
)

// Options say where to listen.
type Options struct {
	// Address serves admission over TLS, and MetricsAddress the metrics and probes in plain HTTP.
	Address, MetricsAddress string
	// CertDir holds tls.crt and tls.key. A renewed pair is picked up; a broken one is ignored.
	CertDir string
}

// Run serves until ctx is cancelled.
func Run(ctx context.Context, c *kube.Client, options Options) error {
	host, portText, err := net.SplitHostPort(options.Address)
	port, portErr := strconv.Atoi(portText)
	if err != nil || portErr != nil {
		return fmt.Errorf("%q is not an address such as :9443", options.Address)
	}
	certs, err := certwatcher.New(filepath.Join(options.CertDir, corev1.TLSCertKey), filepath.Join(options.CertDir, corev1.TLSPrivateKeyKey))
	if err != nil {
		return fmt.Errorf("loading the certificate that cert-manager issues: %w", err)
	}
	cluster := newCluster(c)
	metrics := newMetrics(cluster, certs)
	admission := ctrlwebhook.NewServer(ctrlwebhook.Options{Host: host, Port: port, TLSOpts: []func(*tls.Config){
		func(config *tls.Config) { config.GetCertificate = certs.GetCertificate },
	}})
	admission.Register("/stamp", metrics.timed("stamp", stampHandler(cluster.inScope)))
	admission.Register("/settings", metrics.timed("settings", settingsHandler(c.Namespace)))
	admission.Register("/steer", metrics.timed("steer", steerHandler(cluster)))
	admission.Register("/guard", metrics.timed("guard", guardHandler(c)))
	admission.Register("/probe", probeHandler(cluster))

	ready := &readiness{cluster: cluster}
	plain := http.NewServeMux()
	plain.Handle("/metrics", metrics.handler())
	plain.Handle("/healthz", healthz.CheckHandler{Checker: healthz.Ping})
	plain.Handle("/readyz", healthz.CheckHandler{Checker: func(r *http.Request) error {
		if err := ready.check(r.Context()); err != nil {
			return err
		}
		return admission.StartedChecker()(r)
	}})

	group, ctx := errgroup.WithContext(ctx)
	cluster.start(ctx)
	group.Go(func() error { return certs.Start(ctx) })
	group.Go(func() error { return admission.Start(ctx) })
	group.Go(func() error { return serve(ctx, options.MetricsAddress, plain) })
	group.Go(func() error { return syncSchedule(ctx, cluster) })
	group.Go(func() error { return rememberHomes(ctx, cluster) })
	return group.Wait()
}

func serve(ctx context.Context, address string, handler http.Handler) error {
	server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}
