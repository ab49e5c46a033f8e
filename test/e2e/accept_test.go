package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func TestAcceptTellsItsStoriesAndLeavesNothing(t *testing.T) {
	s := newSite(t, lab.Settings{config.KeyEvents: "boot,ready,uncordon", "rememberHomes": "true", "migrationCooldown": "15m", "flapLimit": "0"})
	program := filepath.Join(t.TempDir(), "accept")
	s.must(tools.Go(s.ctx, s.Root, "build", "-ldflags=-s -w", "-o", program, "./test/accept"))
	s.must(s.Create(s.ctx, fixture.VM("bystander").Home("b")))
	require.Equal(t, lab.Places{"bystander": "b"}, s.places())
	bystander := s.vmi("bystander").UID
	defer s.TickOften(s.ctx)()

	power := filepath.Join(tools.Kubernetes, "kubectl") + " annotate --overwrite node a " + sim.Power
	withPower := []string{"--power-off", power + "=off", "--power-on", power + "=on"}
	node := func(name string) *corev1.Node {
		node := &corev1.Node{}
		s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: name}, node))
		return node
	}
	// accept presses Ctrl-C once interruptWhen holds, unless that is nil.
	accept := func(interruptWhen func() bool, args ...string) (code int, output string) {
		var out strings.Builder
		cmd := s.Command(s.ctx, program, append([]string{"--vm", "test/e2e/testdata/accept.yaml", "--namespace", fixture.Namespace, "--timeout=3m"}, args...)...)
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &out, &out, &syscall.SysProcAttr{Setpgid: true}
		s.must(cmd.Start())
		if interruptWhen != nil {
			s.until("it is time for Ctrl-C", interruptWhen)
			s.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
		}
		_ = cmd.Wait() // The exit code says more.
		t.Log(out.String())
		left := s.kubectl("get", "vm,vmi,vmim,pods,quota,pvc,pv,priorityclass", "-n", fixture.Namespace, "-o", "name")
		assert.NotContains(t, left, "accept")
		assert.Empty(t, s.migrations())
		return cmd.ProcessState.ExitCode(), out.String()
	}

	for want, args := range map[string][]string{
		"the answer was not yes":          {"--node", "a"},
		"other VMs run on node b":         append([]string{"--yes", "--node", "b"}, withPower...),
		"does not look after namespace":   {"--yes", "--node", "a", "--namespace", "default"},
		"failback is not installed in":    {"--yes", "--node", "a", "--failback-namespace", "default"},
		"it holds no VirtualMachine with": {"--yes", "--node", "a", "--vm", os.DevNull},
	} {
		code, output := accept(nil, args...)
		assert.Equal(t, 2, code, want)
		assert.Contains(t, output, want)
	}

	// The first two have a whole drain in them.
	code, output := accept(nil, append([]string{"--yes", "--node", "a", "--stories", "quota,reboot,power-cut"}, withPower...)...)
	require.Zero(t, code)
	assert.Regexp(t, `(?s)quota +PASS.*reboot +PASS.*power-cut +PASS.*Nothing is left behind`, output)

	// With nowhere to go, the VMs hold each of the next stories at its worst moment.
	s.must(s.Cordon(s.ctx, "b", true))
	s.must(s.Cordon(s.ctx, "c", true))
	code, _ = accept(func() bool { return objects.Fenced(node("a")) }, append([]string{"--yes", "--node", "a", "--stories", "power-cut"}, withPower...)...)
	assert.Equal(t, 130, code)
	assert.False(t, objects.Fenced(node("a")))
	assert.Equal(t, "on", node("a").Annotations[sim.Power])

	s.must(s.Cordon(s.ctx, "a", true))
	s.must(s.Cordon(s.ctx, "b", false))
	code, _ = accept(func() bool { return len(s.migrations()) > 0 }, "--yes", "--node", "b", "--stories", "drain")
	assert.Equal(t, 130, code)
	assert.False(t, node("b").Spec.Unschedulable)

	assert.NotContains(t, s.disturbed(), "bystander")
	assert.Equal(t, bystander, s.vmi("bystander").UID)
}
