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

	"vmfailback.io/failback/test/fixture"
)

type story struct {
	*Lab
	out io.Writer
	// before holds the first placement.
	before Places
}

// Story tells the demo on a lab that has just started, and fails if any step does not go as told.
func (l *Lab) Story(ctx context.Context, out io.Writer) error {
	s := &story{Lab: l, out: out}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for i, step := range []struct {
		say string
		do  func(context.Context) error
	}{
		{"Three nodes join. `kubectl apply -k " + DefaultOverlay + "` installs failback, and namespace apps has its label.", s.install},
		{"Six plain VMs start. None has a node affinity, or anything else that names a home.", s.create},
		{"A patch round: each node in turn is drained, rebooted and uncordoned, and `failback wait --node` follows.", s.patch},
		{"Node a loses power. It is fenced with the out-of-service taint, as a VirtualMachine needs to fail over.", s.cut},
		{"Node a boots, and the taint is removed.", s.restore},
	} {
		s.printf("\n%d. %s\n", i+1, step.say)
		if err := step.do(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return nil
}

func (s *story) printf(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format, args...) }

func (s *story) install(ctx context.Context) error {
	if err := s.AddNodes(ctx, Workers("a", "b", "c")...); err != nil {
		return err
	}
	if err := errors.Join(s.InstallLonghorn(ctx), s.Install(ctx, DefaultOverlay), s.Set(ctx, Quick)); err != nil {
		return err
	}
	_, err := s.Tick(ctx) // The baseline must be on record before the first drain.
	s.TickOften(ctx)
	s.printf("   For the demo, failback looks every few seconds, and its waits are seconds too.\n")
	return err
}

func (s *story) create(ctx context.Context) (err error) {
	var guests []*fixture.Guest
	for _, name := range []string{"app", "cam", "db", "dns", "mail", "web"} {
		guests = append(guests, fixture.VM(name).Home().Eviction(virtv1.EvictionStrategyLiveMigrate))
	}
	if err := s.Create(ctx, guests...); err != nil {
		return err
	}
	if s.before, err = s.Places(ctx); err != nil {
		return err
	}
	err = Until(ctx, "their homes are remembered", func() (bool, error) {
		homes, err := s.Command(ctx, filepath.Join(s.Bin, "failback"), "status", "--homes").Output()
		return strings.Count(string(homes), "memory") == len(guests), err
	})
	return errors.Join(err, s.cli(ctx, "status", "--homes"))
}

func (s *story) patch(ctx context.Context) error {
	for _, node := range []string{"a", "b", "c"} {
		if err := s.Drain(ctx, node); err != nil {
			return err
		}
		err := errors.Join(s.show(ctx, node+" is drained", s.allRunBesides(node)), s.Reboot(ctx, node), s.Cordon(ctx, node, false))
		if err := errors.Join(err, s.waitFor(ctx, node)); err != nil {
			return err
		}
	}
	return nil
}

func (s *story) allRunBesides(node string) func(Places) bool {
	return func(p Places) bool {
		return len(p) == len(s.before) && !slices.Contains(slices.Collect(maps.Values(p)), node)
	}
}

func (s *story) waitFor(ctx context.Context, node string) error {
	if out, err := s.Command(ctx, filepath.Join(s.Bin, "failback"), "wait", "--node", node, "--timeout=3m").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return s.show(ctx, node+" is back", func(p Places) bool { return maps.Equal(p, s.before) })
}

func (s *story) cut(ctx context.Context) error {
	if err := s.PowerOff(ctx, "a"); err != nil {
		return err
	}
	if err := s.Taint(ctx, "a", corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}); err != nil {
		return err
	}
	return errors.Join(s.show(ctx, "a is down", s.allRunBesides("a")), s.cli(ctx, "status"))
}

func (s *story) restore(ctx context.Context) error {
	if err := errors.Join(s.Taint(ctx, "a", corev1.Taint{Key: corev1.TaintNodeOutOfService}), s.PowerOn(ctx, "a"), s.waitFor(ctx, "a")); err != nil {
		return err
	}
	s.printf("   Every VM is where it began.\n")
	return nil
}

func (s *story) cli(ctx context.Context, args ...string) error {
	s.printf("   $ failback %s\n", strings.Join(args, " "))
	text, err := s.Command(ctx, filepath.Join(s.Bin, "failback"), args...).CombinedOutput()
	for line := range strings.Lines(string(text)) {
		s.printf("   %s", line)
	}
	return err
}

func (s *story) show(ctx context.Context, what string, holds func(Places) bool) error {
	var places Places
	err := Until(ctx, what, func() (done bool, err error) {
		places, err = s.Places(ctx)
		return holds(places), err
	})
	onNode := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(places)) {
		onNode[places[name]] = append(onNode[places[name]], name)
	}
	s.printf("   %-13s a: %-18s b: %-18s c: %s\n", what+":", strings.Join(onNode["a"], " "), strings.Join(onNode["b"], " "), strings.Join(onNode["c"], " "))
	return err
}
