package lab

import (
	"context"
	"io"
	"path/filepath"
)

// prometheusVersion is Prometheus 2.35.0, as its Go module numbers it.
const prometheusVersion = "v0.35.0"

// Prometheus builds prometheus and promtool unless they are cached, and returns their folder. conda-forge has no promtool.
func Prometheus(ctx context.Context, progress io.Writer) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	unlock, err := Lock(filepath.Join(cache, "prometheus.lock"), true)
	if err != nil {
		return "", err
	}
	defer unlock()
	t := &Tools{Cache: cache, progress: progress}
	dir := filepath.Join(cache, "prometheus-"+prometheusVersion)
	return dir, once(dir, func() error { return t.buildPrometheus(ctx, dir) })
}

// buildPrometheus builds within Prometheus's own module, whose replace directives `go install` refuses.
func (t *Tools) buildPrometheus(ctx context.Context, into string) error {
	const module = "github.com/prometheus/prometheus@" + prometheusVersion
	t.say("Building prometheus and promtool (a few minutes on two cores)")
	if err := t.Go(ctx, t.Cache, "mod", "download", module); err != nil {
		return err
	}
	source, err := t.goOutput(ctx, t.Cache, "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return err
	}
	// Its golang.org/x/net links to a private name in syscall, which the linker refuses by default.
	return t.Go(ctx, source, "build", "-ldflags=-s -w -checklinkname=0", "-o", into+"/", "./cmd/promtool", "./cmd/prometheus")
}
