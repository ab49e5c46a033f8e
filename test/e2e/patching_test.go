package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// block returns the code block of a page that begins with the given text.
func (s *site) block(page, begins string) string {
	s.t.Helper()
	_, rest, found := strings.Cut(s.read(page), "\n"+begins)
	require.True(s.t, found, "%s has no block that begins with %q", page, begins)
	rest, _, _ = strings.Cut(rest, "```")
	return begins + rest
}

func TestOneTickSeesANodeThroughItsPatching(t *testing.T) {
	s := newSite(t, lab.Settings{"pollInterval": "1h", "settleTime": "3s"})
	s.startOn("a", plain("db"))
	s.drain("a")
	s.untilLogged(s.startTick(), "Watching the nodes")
	s.reboot("a")
	s.until("the boot is on record", func() bool { return s.pending("a") })
	promised := s.state().Node("a").ReturnedAt
	s.kubectl("uncordon", "a")
	s.until("db is home", func() bool { return s.on("a") == 1 })
	assert.Equal(t, promised, s.state().Node("a").ReturnedAt, "it settles from its boot")
}

func TestAPatchRoundAsKuredDoesIt(t *testing.T) {
	s := newTickingSite(t)
	s.must(s.Create(s.ctx, fixture.Several(12, "vm", plain)...))
	s.untilRecorded(12)
	places, specs, query := s.places(), s.specs(), s.startPrometheus()
	alert := regexp.MustCompile(`--alert-filter-regexp=\^(\w+)\$`).FindStringSubmatch(s.read("docs/patching.md"))[1]
	rule := regexp.MustCompile(`(?s)alert: ` + alert + `\n.*?expr: (.*?)\n`).FindStringSubmatch(s.read("kustomize/components/monitoring/alerts.yaml"))[1]
	untilFiring := func(want bool) {
		s.must(lab.Until(s.ctx, fmt.Sprint(alert, " is firing: ", want), func() (bool, error) {
			series, err := query(rule)
			return series > 0 == want, err
		}))
	}
	for _, node := range []string{"a", "b", "c"} {
		untilFiring(false)
		s.drain(node)
		s.reboot(node)
		untilFiring(true) // A real reboot, or the delay before the lock's release, outlasts a tick and a scrape.
		s.kubectl("uncordon", node)
	}
	untilFiring(false)
	assert.Equal(t, places, s.places())
	assert.Equal(t, specs, s.specs())
	assert.Len(t, s.Sim.Journal().Migrations, 24)
}

func TestAPatchRoundAsTheUpgradeControllerDoesIt(t *testing.T) {
	s := newSite(t)
	s.startOn("a", plain("db"))
	s.startOn("b", plain("web"))
	args := regexp.MustCompile(`args: \[(.*)\]`).FindStringSubmatch(s.block("docs/patching.md", "  prepare:"))[1]
	prepare := func(node string, more ...string) result {
		typed := strings.NewReplacer("$(SYSTEM_UPGRADE_NODE_NAME)", node, `"`, "").Replace(args)
		return s.exec("failback", append(strings.Split(typed, ", "), more...)...)
	}
	s.succeeds(prepare("a"))
	s.drain("a")
	s.reboot("a")
	s.untilAway("db")
	s.tick()
	assert.Contains(t, s.succeeds(prepare("a")), "No VM is due", "it runs again after the reboot, with the node still cordoned")
	s.kubectl("uncordon", "a")

	// Boot-watch is dead for now. That holds nothing for ever.
	late := prepare("b", "--timeout=0")
	assert.Zero(t, late.code)
	assert.Contains(t, late.errOut, "warning: ")
	assert.Equal(t, 1, prepare("b", "--timeout=0", "--strict").code)
	assert.Contains(t, s.exec("failback", "plan", "--drain", "b", "--strict").out, "VMs are about to go home: apps/db")
	s.untilMetric("failback_vms_due 1")
	_, err := store.Update(s.ctx, s.Failback, func(st *state.State) { st.Counts.Due.Until = time.Now().Add(2 * time.Second) })
	s.must(err)
	s.untilMetric("failback_vms_due 0")

	s.keepTicking()
	s.succeeds(prepare("b", "--timeout=3m", "--strict"))
	assert.Equal(t, lab.Places{"db": "a", "web": "b"}, s.places())
}

func TestTheManualsScriptPatchesATightCluster(t *testing.T) {
	s := newTickingSite(t)
	// Only b has room for the large one, and the scheduler would give that to a small one.
	s.startOn("a", plain("large").Memory("30Gi"), plain("small").Memory("10Gi"), plain("smaller").Memory("8Gi"))
	s.create(fixture.Pod("on-b", "b", "30Gi"), fixture.Pod("on-c", "c", "44Gi"))
	assert.Contains(t, s.exec("failback", "plan", "--drain", "a", "--strict").out, "apps/large finds no room if")
	assert.Equal(t, 2, s.exec("failback", "evacuate", "a").code, "it is not cordoned")

	dir := t.TempDir()
	s.must(errors.Join(os.WriteFile(filepath.Join(dir, "ssh"), []byte(sshThatReboots), 0o700), //nolint:gosec // It is a program.
		os.WriteFile(filepath.Join(dir, "patch-nodes"), []byte(s.block("docs/patching.md", "#!/bin/sh")), 0o600)))
	patch := func(node string) (string, error) {
		ctx, cancel := context.WithTimeout(s.ctx, 5*time.Minute)
		defer cancel()
		cmd := s.Command(ctx, "sh", filepath.Join(dir, "patch-nodes"), node)
		cmd.Env = append(cmd.Env, "PATH="+strings.Join([]string{dir, s.Bin, s.Kubernetes, os.Getenv("PATH")}, ":"))
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	bootID := func(node string) string {
		return s.kubectl("get", "node", node, "-o", "jsonpath={.status.nodeInfo.bootID}")
	}
	before := bootID("a")
	out, err := patch("a")
	require.NoError(t, err, out)
	assert.NotEqual(t, before, bootID("a"))
	assert.Equal(t, 3, s.on("a"))
	assert.Len(t, s.disturbed(), 6)
	assert.Contains(t, s.cli("history"), "failback evacuate a")

	s.startOn("c", plain("bridged").Bridged())
	before = bootID("c")
	out, err = patch("c")
	require.Error(t, err, out)
	assert.Contains(t, out, "failback evacuate c --allow-restart")
	assert.Equal(t, before, bootID("c"))
	assert.Empty(t, s.kubectl("get", "node", "c", "-o", "jsonpath={.spec.unschedulable}"), "a node that is not patched is not left cordoned")

	s.kubectl("cordon", "c")
	assert.Contains(t, s.cli("evacuate", "c", "--allow-restart", "--wait"), "No VM is left on c.")
	assert.Equal(t, "c", s.homes()["bridged"])
}

func TestATangleEndsAtHomeAcrossACrash(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": ""})
	s.onlyOn("b", func() { s.must(s.Create(s.ctx, fixture.VM("p").Memory("40Gi").Home("a"))) })
	s.onlyOn("a", func() { s.must(s.Create(s.ctx, fixture.VM("q").Memory("30Gi").Home("b"))) })
	for _, node := range []string{"a", "b"} {
		s.must(s.Cordon(s.ctx, node, true))
	}
	s.tick()
	s.kubectl("uncordon", "a", "b")
	assert.Contains(t, s.cli("plan", "--assume-ready", "a,b", "-o", "json"), `"makesRoomFor": "apps/p"`)
	s.Sim.SetTap(&sim.Tap{After: func(c *sim.Container, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/virtualmachineinstancemigrations") && len(s.Sim.Journal().Migrations) == 1 {
			c.Kill()
		}
	}})
	s.until("both are home", func() bool {
		s.serve()
		return maps.Equal(lab.Places{"p": "a", "q": "b"}, s.places())
	})
	assert.Equal(t, []string{"q", "p", "q"}, s.disturbed())
	assert.Contains(t, s.events("q"), "MovedHome")
}
