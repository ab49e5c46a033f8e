package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
)

type story struct {
	*Lab
	out io.Writer
}

// Story tells the demo on a lab that has just started, and fails if any step does not go as told.
func (l *Lab) Story(ctx context.Context, out io.Writer) error {
	s := story{l, out}
	for i, step := range []struct {
		say string
		do  func(context.Context) error
	}{
		{"Three nodes join, and `kubectl apply -k " + DefaultOverlay + "` installs failback.", s.install},
		{"Three VMs prefer node a. db can migrate; web cannot, but allows a restart; cam allows neither.", s.create},
		{"Node a loses power. It is fenced with the out-of-service taint, as a VirtualMachine needs to fail over.", s.cut},
		{"Node a boots, and the taint is removed. The CronJob's next tick notices (within a minute).", s.restore},
		{"`failback status` says why cam is not home.", s.explain},
	} {
		s.printf("\n%d. %s\n", i+1, step.say)
		if err := step.do(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func (s story) printf(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format, args...) }

func (s story) install(ctx context.Context) error {
	if err := s.AddNodes(ctx, Workers("a", "b", "c")...); err != nil {
		return err
	}
	if err := errors.Join(s.InstallLonghorn(ctx), s.Install(ctx, DefaultOverlay), s.Set(ctx, Quick)); err != nil {
		return err
	}
	// The baseline must be on record before the power cut, and the first tick may be a minute away.
	_, err := s.Tick(ctx)
	s.printf("   The certificate is issued, and the webhook answers. For the demo, settleTime is 1s.\n")
	return err
}

func (s story) create(ctx context.Context) error {
	if err := s.Create(ctx, fixture.VM("db"), fixture.VMIRS("web").Restartable(), fixture.VM("cam").Bridged()); err != nil {
		return err
	}
	var pods corev1.PodList
	if err := s.Client.List(ctx, &pods, client.InNamespace(fixture.Namespace)); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if pod.Annotations[names.Evict] != "true" {
			return fmt.Errorf("pod %s is not stamped", pod.Name)
		}
		s.printf("   %-30s %s=true\n", pod.Name, names.Evict)
	}
	return s.show(ctx, "all run on a", func(p Places) bool { return maps.Equal(p, Places{"db": "a", "web": "a", "cam": "a"}) })
}

func (s story) cut(ctx context.Context) error {
	if err := s.PowerOff(ctx, "a"); err != nil {
		return err
	}
	if err := s.Taint(ctx, "a", corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}); err != nil {
		return err
	}
	return s.show(ctx, "all run elsewhere", func(p Places) bool { return len(p) == 3 })
}

func (s story) restore(ctx context.Context) error {
	before := &virtv1.VirtualMachineInstance{}
	db := client.ObjectKey{Namespace: fixture.Namespace, Name: "db"}
	if err := errors.Join(s.Client.Get(ctx, db, before), s.Taint(ctx, "a", corev1.Taint{Key: corev1.TaintNodeOutOfService}), s.PowerOn(ctx, "a")); err != nil {
		return err
	}
	job, err := s.UntilJobEnds(ctx)
	if err != nil {
		return err
	}
	ended, err := s.UntilEnded(ctx, job)
	if err != nil || !objects.JobSucceeded(job) {
		return errors.Join(err, fmt.Errorf("the Job failed:\n%s", ended.Log))
	}
	if _, err := s.cli(ctx, "history", ended.Pod.Name); err != nil {
		return err
	}
	after := &virtv1.VirtualMachineInstance{}
	if err := s.Client.Get(ctx, db, after); err != nil || after.UID != before.UID {
		return errors.Join(err, errors.New("db was restarted, not migrated"))
	}
	return s.show(ctx, "db and web are home", func(p Places) bool { return p["db"] == "a" && p["web"] == "a" && p["cam"] != "a" && p["cam"] != "" })
}

func (s story) explain(ctx context.Context) error {
	text, err := s.cli(ctx, "status")
	if err == nil && !strings.Contains(text, string(plan.NeedsRestart)) {
		err = errors.New("status gives no reason for cam")
	}
	return err
}

func (s story) cli(ctx context.Context, args ...string) (string, error) {
	text, err := s.Command(ctx, filepath.Join(s.Bin, "failback"), args...).CombinedOutput()
	for line := range strings.Lines(string(text)) {
		s.printf("   %s", line)
	}
	return string(text), err
}

func (s story) show(ctx context.Context, what string, holds func(Places) bool) error {
	var places Places
	err := Until(ctx, what, func() (done bool, err error) {
		places, err = s.Places(ctx)
		return holds(places), err
	})
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(places)) {
		parts = append(parts, name+" runs on "+places[name])
	}
	s.printf("   Now %s.\n", strings.Join(parts, ", "))
	return err
}
