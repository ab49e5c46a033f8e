package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/process"
	"vmfailback.io/failback/test/lab/sim"
)

const stockPolicy = `apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: stock
  pluginConfig:
  - name: RemovePodsViolatingNodeAffinity
    args: {nodeAffinityType: [preferredDuringSchedulingIgnoredDuringExecution]}
  plugins:
    deschedule: {enabled: [RemovePodsViolatingNodeAffinity]}
`

// program is a command line with its environment.
type program struct {
	path      string
	args, env []string
}

// installed returns a part of the bundle with the arguments, memory settings and ServiceAccount of
// its manifest. Later arguments win.
func (b build) installed(ctx context.Context, l *lab.Lab, name string, args ...string) (program, error) {
	template, cronJob, deployment := &corev1.PodTemplate{}, &batchv1.CronJob{}, &appsv1.Deployment{}
	token, err := l.Kubectl(ctx, "create", "token", name, "-n", names.DefaultNamespace)
	err = errors.Join(err, l.Client.Get(ctx, l.Failback.Own(names.Descheduler), template),
		l.Client.Get(ctx, l.Failback.Own(names.BootWatch), cronJob), l.Client.Get(ctx, l.Failback.Own(names.Webhook), deployment))
	if err != nil {
		return program{}, err
	}
	container := map[string]corev1.PodSpec{
		names.Descheduler: template.Template.Spec, names.BootWatch: cronJob.Spec.JobTemplate.Spec.Template.Spec, names.Webhook: deployment.Spec.Template.Spec,
	}[name].Containers[0]
	account, kubeconfig := rest.AnonymousClientConfig(l.Config), filepath.Join(l.Dir, name+".kubeconfig")
	account.BearerToken = strings.TrimSpace(token)
	p := program{filepath.Join(b.bin, container.Command[0]), slices.Concat(container.Args, args, []string{"--kubeconfig=" + kubeconfig}), environment(container)}
	return p, sim.WriteKubeconfig(kubeconfig, account)
}

func (c *cluster) installed(ctx context.Context, name string, args ...string) (program, error) {
	return c.build.installed(ctx, c.Lab, name, args...)
}

func environment(container corev1.Container) (env []string) {
	for _, v := range container.Env {
		if v.Name == "GOMEMLIMIT" && v.Value == "" {
			v.Value = fmt.Sprint(container.Resources.Limits.Memory().Value())
		}
		env = append(env, v.Name+"="+v.Value)
	}
	return env
}

// deschedulers returns our Job's program, and upstream's with the same flags and ServiceAccount.
func (b *bench) deschedulers(ctx context.Context, l *lab.Lab) (ours, stock program, err error) {
	own, theirs := filepath.Join(l.Dir, "own.yaml"), filepath.Join(l.Dir, "stock.yaml")
	ours, err = b.own.installed(ctx, l, names.Descheduler, "--policy-config-file="+own)
	stock = program{path: b.stock, args: append(slices.Clone(ours.args), "--policy-config-file="+theirs)}
	return ours, stock, errors.Join(err, os.WriteFile(own, []byte(config.BuiltinPolicy), 0o600), os.WriteFile(theirs, []byte(stockPolicy), 0o600))
}

func (p program) start(l *lab.Lab) (*process.Process, error) {
	return process.Start(filepath.Join(l.Dir, "measured.log"), p.env, p.path, p.args...)
}

// usage holds what each run of a program cost: peak resident MiB, and seconds of CPU.
type usage struct{ peak, cpu series }

// measure runs a program to its end, which must be a good one.
func (u *usage) measure(ctx context.Context, l *lab.Lab, p program) error {
	running, err := p.start(l)
	if err != nil {
		return err
	}
	defer running.Kill()
	// The kernel's own figure at exit starts from this process's, so the child is sampled instead.
	peak, sample := 0.0, time.NewTicker(5*time.Millisecond)
	defer sample.Stop()
	for running.State() == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-running.Done():
		case <-sample.C:
			peak = max(peak, peakMiB(running))
		}
	}
	if !running.State().Success() {
		return fmt.Errorf("%s failed:\n%s", filepath.Base(p.path), running.Tail())
	}
	u.peak, u.cpu = append(u.peak, peak), append(u.cpu, running.CPU().Seconds())
	return nil
}

// peakMiB returns the most memory that a process has had resident, or 0 once it has ended.
func peakMiB(p *process.Process) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	var kiB float64
	_, _ = fmt.Sscan(after, &kiB)
	return kiB / 1024
}
