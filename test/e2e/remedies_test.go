package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// shell runs a script with the given programs and kubectl on its PATH.
func (s *site) shell(dir, programs, script string) string {
	s.t.Helper()
	cmd := s.Command(s.ctx, "sh", "-exc", script)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "PATH="+strings.Join([]string{programs, s.Kubernetes, os.Getenv("PATH")}, ":"))
	out, err := cmd.CombinedOutput()
	require.NoError(s.t, err, string(out))
	return string(out)
}

// runPrinted runs the first command in a text, as printed.
func (s *site) runPrinted(text string) {
	s.t.Helper()
	command := regexp.MustCompile("`((?:failback|kubectl) [^`]*)`").FindStringSubmatch(text)
	require.NotNil(s.t, command, "there is no command in %q", text)
	s.shell(s.Dir, s.Bin, command[1])
}

// standing returns what `status` says of db, if it is away.
func (s *site) standing() plan.Skip {
	var status struct{ Away []plan.Skip }
	_ = json.Unmarshal([]byte(s.exec("failback", "status", "db", "-n", fixture.Namespace, "-o", "json").out), &status) // It prints none while db is unknown.
	if len(status.Away) == 0 {
		return plan.Skip{}
	}
	return status.Away[0]
}

func (s *site) untilReason(reason plan.Reason) (row plan.Skip) {
	s.t.Helper()
	s.until("db has the reason "+string(reason), func() bool {
		row = s.standing()
		return row.Reason == reason
	})
	return row
}

// stuckOn has node a come back, and boot-watch meet the obstacle, before it returns the remedy.
func (s *site) stuckOn(reason plan.Reason) string {
	s.t.Helper()
	s.reboot("a")
	var row plan.Skip
	s.until("db is held by "+string(reason), func() bool {
		row = s.standing()
		s.serve()
		return row.Reason == reason && !strings.HasPrefix(row.Remedy, "First wait")
	})
	return row.Remedy
}

// told asserts that a remedy with no command says what the test does next.
func (s *site) told(remedy, words string) {
	s.t.Helper()
	require.Contains(s.t, remedy, words)
}

func (s *site) spendQuota(pods string) {
	s.undo("delete", "quota", "team", "-n", fixture.Namespace, "--ignore-not-found")
	s.kubectl("create", "quota", "team", "-n", fixture.Namespace, "--hard=pods="+pods)
	s.untilField("quota/team", ".status.used.pods", "1")
}

func db() *fixture.Guest { return fixture.VM("db") }

// remedies gives db each reason, and does what is printed. Unless a case says otherwise, db runs on b, and a is its home.
var remedies = map[plan.Reason]func(s *site){
	plan.HomeGone: func(s *site) {
		s.undo("delete", "node", "old", "--ignore-not-found")
		s.must(s.AddNodes(s.ctx, lab.Workers("old")...))
		s.startOn("old", plain("db"))
		s.drain("old")
		s.kubectl("delete", "node", "old")
		row := s.untilReason(plan.HomeGone)
		s.runPrinted(strings.Replace(row.Remedy, "NODE", without([]string{"a", "b", "c"}, row.Node)[0], 1))
	},
	plan.OptedOut: func(s *site) {
		s.away(db())
		s.kubectl("annotate", "vm/db", "-n", fixture.Namespace, names.Method+"=never")
		remedy := s.stuckOn(plan.OptedOut)
		s.told(remedy, "remove the annotation")
		s.kubectl("annotate", "vm/db", "-n", fixture.Namespace, names.Method+"-")
		s.until("the stamp is back", func() bool { return strings.Contains(s.why("db"), "it can migrate") })
		s.runPrinted(remedy)
	},
	plan.NotRunning: func(s *site) {
		s.away(db())
		s.must(s.PowerOff(s.ctx, "b"))
		s.runPrinted(s.untilReason(plan.NotRunning).Remedy)
		s.until("db has failed over", func() bool { return s.places()["db"] == "a" })
		s.must(errors.Join(s.Taint(s.ctx, "b", corev1.Taint{Key: corev1.TaintNodeOutOfService}), s.PowerOn(s.ctx, "b")))
	},
	plan.Migrating: func(s *site) {
		s.away(db())
		s.must(s.Stall(s.ctx, "a", sim.Migration))
		s.cli("run")
		s.told(s.untilReason(plan.Migrating).Remedy, "Wait")
		s.must(s.Stall(s.ctx, "a"))
	},
	plan.MigrationStuck: func(s *site) {
		s.away(db())
		s.must(s.Stall(s.ctx, "a", sim.Migration))
		s.cli("run")
		s.untilMigrating("db")
		s.must(s.PowerOff(s.ctx, "a"))
		s.told(s.untilReason(plan.MigrationStuck).Remedy, "Bring node a back")
		s.must(errors.Join(s.Stall(s.ctx, "a"), s.PowerOn(s.ctx, "a")))
	},
	plan.PinnedByHand: func(s *site) {
		s.away(db())
		s.migrate("db", "c")
		s.runPrinted(s.stuckOn(plan.PinnedByHand))
	},
	plan.NotStamped: func(s *site) {
		s.kubectl("label", "--overwrite", "namespace", fixture.Namespace, names.Enabled+"=false")
		s.tick()
		s.away(db())
		s.kubectl("label", "--overwrite", "namespace", fixture.Namespace, names.Enabled+"=true")
		s.reboot("a")
		s.told(s.untilReason(plan.NotStamped).Remedy, "Wait for failback to add it")
	},
	plan.NeedsRestart: func(s *site) {
		s.away(db().Bridged())
		_, always, _ := strings.Cut(s.stuckOn(plan.NeedsRestart), "or all with")
		s.runPrinted(always)
	},
	plan.WouldNotReturn: func(s *site) {
		s.away(db().Restartable())
		s.spendQuota("0")
		s.told(s.stuckOn(plan.WouldNotReturn), "Mend what the message names")
		s.told(s.why("db"), "ResourceQuota team")
		s.kubectl("delete", "quota", "team", "-n", fixture.Namespace)
	},
	plan.WouldLoseData: func(s *site) {
		s.away(db().Restartable().Disk("scratch", virtv1.VolumeSource{EmptyDisk: &virtv1.EmptyDiskSource{}}))
		s.runPrinted(s.stuckOn(plan.WouldLoseData))
	},
	plan.PendingChanges: func(s *site) {
		s.away(db().Restartable())
		s.must(s.Merge(s.ctx, db().Object(), `{"spec":{"template":{"spec":{"hostname":"renamed"}}}}`))
		s.runPrinted(s.stuckOn(plan.PendingChanges))
	},
	plan.EvictionRefused: func(s *site) {
		s.set("method", "migrate-or-restart")
		s.away(db().Bridged().Eviction(virtv1.EvictionStrategyLiveMigrate))
		s.runPrinted(s.stuckOn(plan.EvictionRefused))
	},
	plan.Busy: func(s *site) {
		s.away(db())
		s.must(s.Stall(s.ctx, "b", sim.Handler))
		s.told(s.stuckOn(plan.Busy), "mend what the message names")
		s.told(s.why("db"), "virt-handler on node b")
		s.must(s.Stall(s.ctx, "b"))
	},
	plan.RestartsHalted: func(s *site) {
		s.set("moveTimeout", "3s")
		s.away(db().Restartable(), restartable("slow").Home("c"))
		s.must(s.Merge(s.ctx, restartable("slow").Object(), `{"spec":{"template":{"metadata":{"annotations":{"`+sim.BootTime+`":"1h"}}}}}`))
		s.exec("failback", "run", "slow", "-n", fixture.Namespace, "--wait")
		s.set("moveTimeout", "")
		s.runPrinted(s.stuckOn(plan.RestartsHalted))
	},
	plan.HomeNotReady: func(s *site) {
		s.away(db())
		s.must(s.Taint(s.ctx, "a", corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoSchedule}))
		s.told(s.stuckOn(plan.HomeNotReady), "mend what the message names")
		s.runPrinted(s.why("db"))
	},
	plan.HomeUnsuitable: func(s *site) {
		s.startOn("a", plain("db"))
		s.drain("a")
		s.untilAway("db")
		s.must(errors.Join(s.Taint(s.ctx, "a", repair), s.Cordon(s.ctx, "a", false)))
		s.runPrinted(s.stuckOn(plan.HomeUnsuitable))
	},
	plan.NoRoomAtHome: func(s *site) {
		s.away(db().Memory("35Gi"))
		s.create(fixture.Pod("large", "a", "35Gi"))
		s.runPrinted(s.stuckOn(plan.NoRoomAtHome))
	},
	plan.MightLandElsewhere: func(s *site) {
		s.away(db().Restartable().With(fixture.Weights(fixture.Weigh("a", 100), fixture.Weigh("b", 90))))
		s.runPrinted(s.stuckOn(plan.MightLandElsewhere))
	},
	plan.BetterHomeExpected: func(s *site) {
		s.away(db().Home("a", "c"))
		s.must(s.Cordon(s.ctx, "a", true))
		s.told(s.stuckOn(plan.BetterHomeExpected), "Wait")
		s.must(s.Cordon(s.ctx, "a", false))
	},
	plan.VolumeNotHealthy: func(s *site) {
		s.addLonghorn()
		claim, volume := fixture.Volume("remedy", snapshot.LonghornDriver, corev1.ReadWriteMany)
		s.create(claim, volume)
		s.must(s.SetVolume(s.ctx, "remedy", "degraded"))
		s.away(db().Claim("remedy"))
		s.told(s.stuckOn(plan.VolumeNotHealthy), "set allowDegradedVolumes")
		s.set("allowDegradedVolumes", "true")
	},
	plan.CoolingDown: func(s *site) {
		s.set("migrationCooldown", "1h")
		s.away(db())
		s.onlyOn("c", func() { s.migrate("db", "") })
		s.runPrinted(s.stuckOn(plan.CoolingDown))
	},
	plan.OutsideWindow: func(s *site) {
		s.must(s.Set(s.ctx, lab.Settings{"window": "0 3 29 2 *", "windowDuration": "1m"}))
		s.away(db())
		s.runPrinted(s.stuckOn(plan.OutsideWindow))
	},
	plan.MigrationRefused: func(s *site) {
		s.away(db())
		s.spendQuota("1")
		s.told(s.stuckOn(plan.MigrationRefused), "Raise the quota")
		s.kubectl("patch", "quota", "team", "-n", fixture.Namespace, "-p", `{"spec":{"hard":{"pods":"2"}}}`)
	},
	plan.CannotEvacuate: func(s *site) {
		s.away(db().Memory("35Gi"))
		s.create(fixture.Pod("on-a", "a", "35Gi"), fixture.Pod("on-c", "c", "35Gi"))
		s.kubectl("cordon", "b")
		var result struct{ Left []plan.Skip }
		s.must(json.Unmarshal([]byte(s.exec("failback", "evacuate", "b", "--wait", "-o", "json").out), &result))
		require.Len(s.t, result.Left, 1)
		require.Equal(s.t, plan.CannotEvacuate, result.Left[0].Reason)
		s.told(result.Left[0].Remedy, "Free room on another node")
		s.kubectl("delete", "pod", "on-a", "-n", fixture.Namespace)
		s.cli("evacuate", "b", "--wait")
	},
	plan.NoReturnOwed: func(s *site) {
		s.away(db())
		s.runPrinted(s.untilReason(plan.NoReturnOwed).Remedy)
	},
	plan.Stopped: func(s *site) {
		s.away(db())
		s.must(s.Merge(s.ctx, &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.State)}, `{"data":{"state.json":"{"}}`))
		s.told(s.untilReason(plan.Stopped).Remedy, "Mend what `failback check` names")
		named := regexp.MustCompile(`(?m)^state +failed (.*), then (.*)`).FindStringSubmatch(s.exec("failback", "check").out)
		require.NotNil(s.t, named)
		s.runPrinted(named[1])
		s.runPrinted(named[2])
	},
	plan.Paused: func(s *site) {
		s.away(db())
		s.cli("pause")
		s.runPrinted(s.stuckOn(plan.Paused))
	},
	plan.ReportOnly: func(s *site) {
		s.set("mode", "report")
		s.away(db())
		s.runPrinted(s.stuckOn(plan.ReportOnly))
	},
	plan.JobFailing: func(s *site) {
		s.away(db())
		s.must(s.Cordon(s.ctx, "infra", true))
		s.cli("run")
		row := s.untilReason(plan.JobFailing)
		s.told(row.Message, "Unschedulable")
		s.must(s.Cordon(s.ctx, "infra", false))
		s.runPrinted(row.Remedy)
	},
	plan.Queued: func(s *site) {
		s.away(db())
		s.set("settleTime", "1h")
		s.reboot("a")
		s.tick()
		s.set("settleTime", "1s")
		s.told(s.untilReason(plan.Queued).Remedy, "Wait")
	},
}

func TestEachPrintedRemedyBringsItsVMHome(t *testing.T) {
	t.Parallel()
	for i, reason := range plan.Reasons() {
		require.Contains(t, remedies, reason)
		if i%stride() != 0 {
			continue
		}
		t.Run(string(reason), func(t *testing.T) {
			s := newSite(t, lab.Settings{"readyTimeout": "0"})
			remedies[reason](s)
			s.until("db is home", func() bool {
				s.serve()
				node := s.places()["db"]
				return node != "" && node == s.homes()["db"] && !objects.JobActive(s.job())
			})
			assert.Empty(t, s.why("db"))
		})
	}
}
