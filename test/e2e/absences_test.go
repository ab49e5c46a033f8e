package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube/store"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

func (s *site) untilAllAreOn(node string) {
	s.t.Helper()
	s.until("all are on "+node, func() bool { return s.on(node) == len(s.homes()) })
}

func (s *site) untilAway(vms ...string) {
	s.t.Helper()
	s.until("the record says that they are away", func() bool {
		cm, err := store.FetchHomes(s.ctx, s.Failback)
		s.must(err)
		record, err := homes.Decode(cm)
		s.must(err)
		return !slices.ContainsFunc(vms, func(vm string) bool {
			return record.VMs[homes.KeyOf(types.UID(s.field("vm/"+vm, ".metadata.uid")))].Away == nil
		})
	})
}

func TestOrdinaryWorkChangesNoHome(t *testing.T) {
	s := newTickingSite(t)
	s.must(s.Set(s.ctx, lab.Settings{"migrationCooldown": "1s", "maxMigrationCooldown": "1s"}))
	all := []string{"updated", "by-hand", "stopped", "evacuated"}
	s.startOn("a", plain(all[0]), plain(all[1]), plain(all[2]), plain(all[3]))
	s.migrate("updated", "", virtv1.WorkloadUpdateMigrationAnnotation)
	s.untilAllAreOn("a")

	runStrategy := func(value string) {
		s.kubectl("patch", "vm", "stopped", "-n", fixture.Namespace, "--type=merge", "-p", `{"spec":{"runStrategy":"`+value+`"}}`)
	}
	runStrategy("Halted")
	s.until("it has stopped", func() bool {
		return s.kubectl("get", "vmi/stopped", "-n", fixture.Namespace, "--ignore-not-found") == ""
	})
	s.kubectl("cordon", "a")
	runStrategy("Always")
	s.migrate("by-hand", "b")
	drainTaint := corev1.Taint{Key: objects.DrainTaint(nil), Effect: corev1.TaintEffectNoSchedule}
	s.t.Cleanup(func() { assert.NoError(t, s.Taint(context.Background(), "a", corev1.Taint{Key: drainTaint.Key})) })
	s.must(s.Taint(s.ctx, "a", drainTaint))
	s.kubectl("uncordon", "a")
	s.untilAway(all...)
	s.untilWhy("evacuated", "drain taint")

	s.migrate("by-hand", "c")
	s.undo("label", "namespace", fixture.Namespace, names.Enabled+"=true", "--overwrite")
	s.kubectl("label", "namespace", fixture.Namespace, names.Enabled+"-")
	s.untilRecordHas(`"outOfScopeAt"`)
	s.kubectl("label", "namespace", fixture.Namespace, names.Enabled+"=true")
	s.set("rememberHomes", "false")
	s.untilRecordHas(`"off":true`)
	s.set("rememberHomes", "true")

	s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: drainTaint.Key}))
	s.untilAllAreOn("a")
	s.until("the history has their absences", func() bool {
		out := s.cli("history", "--since", "1h")
		return regexp.MustCompile(`by-hand +a +drained .* migration`).MatchString(out) && regexp.MustCompile(`evacuated +a +(tainted|drained) .* migration`).MatchString(out)
	})
	assert.NotContains(t, s.events("updated"), "HomeChanged")
}

func (s *site) serveUntilAllAreBack() {
	s.t.Helper()
	s.until("all are back on a", func() bool {
		s.serve()
		return s.on("a") == len(s.homes())
	})
}

func TestTroublesThatLeaveNoTraceChangeNoHome(t *testing.T) {
	s := newSite(t, lab.Settings{"migrationCooldown": "1s", "maxMigrationCooldown": "1s"})
	s.startOn("a", plain("db"))

	pressure := func(status corev1.ConditionStatus) {
		s.kubectl("patch", "node", "a", "--subresource=status", "-p", `{"status":{"conditions":[{"type":"MemoryPressure","status":"`+string(status)+`"}]}}`)
	}
	pressure(corev1.ConditionTrue)
	s.migrate("db", "b")
	s.untilAway("db")
	pressure(corev1.ConditionFalse)
	s.serveUntilAllAreBack()

	// The dead guest's VMI outlasts the return of its node.
	s.must(s.Stall(s.ctx, "a", sim.DeadGuests))
	s.reboot("a")
	s.serveAll()
	s.onlyOn("b", func() {
		s.must(s.Stall(s.ctx, "a"))
		s.untilAway("db")
	})
	s.serveUntilAllAreBack()

	replicas := func(n string) {
		s.kubectl("scale", "deployment", names.Webhook, "-n", names.DefaultNamespace, "--replicas="+n)
	}
	replicas("0")
	s.until("no replica runs", func() bool {
		return s.kubectl("get", "pods", "-n", names.DefaultNamespace, "-l", "app.kubernetes.io/component=webhook", "-o", "name") == ""
	})
	s.drain("a")
	s.kubectl("uncordon", "a")
	replicas("2")
	s.must(s.UntilStamping(s.ctx))
	s.serveUntilAllAreBack()
	assert.NotContains(t, s.events("db"), "HomeChanged")
}

func TestSteeringHangsNoStartAndNoDrain(t *testing.T) {
	const driver = "csi.example.com"
	s := newSite(t)
	claim, volume := fixture.Volume("steered", driver, corev1.ReadWriteMany)
	s.kubectl("delete", "csinodes", "--all")
	s.undo("delete", "csinodes", "--all")
	s.create(claim, volume, fixture.CSINode("a", driver), fixture.CSINode("b", driver), fixture.CSINode("c", driver))
	s.startOn("a", plain("db").Claim("steered"))
	s.drain("a")
	s.untilAway("db")
	s.kubectl("delete", "csinode", "a")
	s.create(fixture.Pod("big", "a", "30Gi")) // Left to itself, the scheduler prefers the others.
	s.kubectl("uncordon", "a")
	s.until("the plan's refusal is on record", func() bool {
		s.serve()
		return len(s.state().Unfit) == 1 && !s.state().Node("a").GateClosed
	})

	s.drain(s.places()["db"])
	old := string(s.vmi("db").UID)
	s.must(s.RestartVM(s.ctx, "db"))
	s.until("it runs anew", func() bool {
		return !slices.Contains([]string{"", old}, s.field("vmi/db", ".metadata.uid")) && s.places()["db"] != ""
	})

	s.create(fixture.CSINode("a", driver))
	s.serveUntilAllAreBack()
}

func (s *site) untilRecordHas(text string) {
	s.t.Helper()
	s.until("the record has "+text, func() bool {
		cm, err := store.FetchHomes(s.ctx, s.Failback)
		s.must(err)
		var record json.RawMessage
		return state.Unpack(cm.BinaryData["homes.json.gz"], &record) == nil && strings.Contains(string(record), text)
	})
}

func TestAnObstacleThatEndsLateNeedsNoRun(t *testing.T) {
	s := newSite(t)
	s.startOn("a", plain("asked").Bridged(), plain("forgotten").Bridged())
	s.drain("a")
	s.untilAway("asked", "forgotten")
	s.kubectl("uncordon", "a")
	s.until("the return waits for a decision", func() bool {
		s.serve()
		return len(s.state().Parked.Families) == 2
	})
	s.until("a tick makes no plan", func() bool { return !strings.Contains(s.tick(), "Planned") })

	consent := func(vm string) {
		s.kubectl("annotate", "vm", vm, "-n", fixture.Namespace, names.Method+"=migrate-or-restart")
		s.until(vm+" is home", func() bool {
			s.serve()
			return s.places()[vm] == "a"
		})
	}
	consent("asked")
	s.must(s.ForgetState(s.ctx))
	consent("forgotten")
}

func TestAQuotaAPauseAndABrokenRecordEndLate(t *testing.T) {
	s := newSite(t)
	s.startOn("a", plain("db"), plain("paused").Restartable())
	s.drain("a")
	s.untilAway("db", "paused")
	s.tick()
	s.until("both run, and their old pods are gone", func() bool { return len(s.places()) == 2 && s.on("a") == 0 })
	s.must(s.PauseGuest(s.ctx, "paused", true))
	s.kubectl("create", "quota", "team", "-n", fixture.Namespace, "--hard=pods=2")
	s.undo("delete", "quota", "team", "-n", fixture.Namespace, "--ignore-not-found")
	s.untilField("quota/team", ".status.used.pods", "2")
	version := func(value string) {
		s.must(s.Merge(s.ctx, &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.Homes)}, `{"data":{"version":"`+value+`"}}`))
	}
	version("99")
	s.kubectl("uncordon", "a")
	s.serveAll()

	version("2")
	s.until("both have their reasons", func() bool {
		s.serve()
		return strings.HasPrefix(s.why("db"), "MigrationRefused") && strings.HasPrefix(s.why("paused"), "WouldLoseData")
	})
	require.Zero(t, s.on("a"))
	s.kubectl("delete", "quota", "team", "-n", fixture.Namespace)
	s.must(s.PauseGuest(s.ctx, "paused", false))
	s.serveUntilAllAreBack()
}

func TestReplacingANodeAndRestoringHomes(t *testing.T) {
	s := newTickingSite(t)
	s.set("migrationCooldown", "1s")
	join := func(name string) {
		node := lab.Workers(name)[0]
		node.Status.NodeInfo.SystemUUID = "one-machine"
		s.undo("delete", "node", name, "--ignore-not-found")
		s.must(s.AddNodes(s.ctx, node))
	}
	join("old")
	s.startOn("old", plain("sent"), plain("follows"))
	s.drain("old")
	s.kubectl("delete", "node", "old")
	s.untilWhy("sent", "HomeGone: there is no node old")
	assert.Contains(t, s.cli("status"), "failback rehome --from old --to NODE")

	assert.Equal(t, 2, s.exec("failback", "rehome", "--from", "old", "--to", "typo").code)
	assert.Equal(t, 2, strings.Count(s.cli("rehome", "--from", "old", "--to", "a", "--dry-run"), "is now a"))
	assert.Equal(t, lab.Places{"sent": "old", "follows": "old"}, s.homes())
	target := without([]string{"a", "b", "c"}, s.places()["sent"])[0]
	s.cli("rehome", "sent", "-n", fixture.Namespace, "--from", "old", "--to", target)
	join("new")
	want := lab.Places{"sent": target, "follows": "new"}
	s.until("they are at their new homes", func() bool { return maps.Equal(want, s.places()) })

	saved, dir := s.cli("status", "--homes", "-o", "json"), t.TempDir()
	s.drain("new")
	s.must(s.Client.Delete(s.ctx, &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.Homes)}))
	s.until("the homes are lost", func() bool { return !slices.Contains([]string{"", "new"}, s.homes()["follows"]) })
	restore := func(text string) result {
		s.must(os.WriteFile(filepath.Join(dir, "homes.json"), []byte(text), 0o600))
		return s.exec("failback", "rehome", "-f", filepath.Join(dir, "homes.json"))
	}
	assert.Equal(t, 2, restore(saved[:len(saved)-10]).code)
	assert.Equal(t, 2, restore(strings.ReplaceAll(saved, `"home": "`+target+`"`, `"home": "typo"`)).code)
	assert.NotEqual(t, "new", s.homes()["follows"])
	assert.Contains(t, restore(strings.ReplaceAll(saved, `"sent"`, `"stranger"`)).errOut, "apps/stranger matches no VM")
	s.kubectl("uncordon", "new")
	s.until("they are home again", func() bool { return maps.Equal(want, s.places()) })
}

func TestSetHomeStartsTheWayHome(t *testing.T) {
	s := newSite(t)
	s.must(s.Create(s.ctx, fixture.VM("db"), restartable("cam")))
	said := s.exec("failback", "set-home", "db", "cam", "-n", fixture.Namespace, "--nodes", "c")
	require.Zero(t, said.code, said.errOut)
	assert.Regexp(t, "apps/db (will migrate|stays on a for now)", said.errOut)
	assert.Regexp(t, "apps/cam .*RESTARTED", said.errOut)
	assert.Contains(t, s.cli("status"), "its home was changed")
	s.serveAll()
	assert.Equal(t, 2, s.on("c"))
}
