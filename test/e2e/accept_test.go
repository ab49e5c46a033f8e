package e2e

import (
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
	accept := func(args ...string) (code int, output string) {
		var out strings.Builder
		cmd := s.Command(s.ctx, program, append([]string{"--vm", "test/e2e/testdata/accept.yaml", "--namespace", fixture.Namespace, "--timeout=3m"}, args...)...)
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &out, &out, &syscall.SysProcAttr{Setpgid: true}
		s.must(cmd.Start())
		_ = cmd.Wait() // The exit code says more.
		t.Log(out.String())
		left := s.kubectl("get", "vm,vmi,vmim,pods,quota,pvc,pv,priorityclass", "-n", fixture.Namespace, "-o", "name")
		assert.NotContains(t, left, "accept")
		assert.Empty(t, s.migrations())
		return cmd.ProcessState.ExitCode(), out.String()
	}

	for want, args := range map[string][]string{
		"the answer was not yes":        {"--node", "a"},
		"other VMs run on node b":       append([]string{"--yes", "--node", "b"}, withPower...),
		"does not look after namespace": {"--yes", "--node", "a", "--namespace", "default"},
		"failback is not installed in":  {"--yes", "--node", "a", "--failback-namespace", "default"},
	} {
		code, output := accept(args...)
		assert.Equal(t, 2, code, want)
		assert.Contains(t, output, want)
	}

	// One run tells two stories to their end, and gets Ctrl-C at the worst moment of a third: as the cordoned node shuts down.
	// The first has a whole drain in it, and the second a whole outage.
	const ctrlC = "kill -INT -$PPID"
	code, output := accept(append([]string{"--yes", "--node", "a", "--stories", "quota,power-cut,reboot", "--shutdown", ctrlC + " && " + power + "=off"}, withPower...)...)
	assert.Equal(t, 130, code)
	assert.Regexp(t, `(?s)quota +PASS.*power-cut +PASS.*Story reboot.*node/a annotated.*reboot +STOPPED.*Nothing is left behind`, output)
	node := &corev1.Node{}
	s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: "a"}, node))
	assert.False(t, objects.Fenced(node))
	assert.False(t, node.Spec.Unschedulable)
	assert.Equal(t, "on", node.Annotations[sim.Power])

	assert.NotContains(t, s.disturbed(), "bystander")
	assert.Equal(t, bystander, s.vmi("bystander").UID)
}
