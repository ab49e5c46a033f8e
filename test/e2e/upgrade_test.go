package e2e

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/jobs/model/text"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// The file is what release 1 had stored in this very scene. Only its UIDs, its boot IDs and its dates are replaced.
func TestAReturnAndAMoveThatRelease1LeftAreFinished(t *testing.T) {
	s := newSite(t)
	s.away(fixture.VM("db"), fixture.VM("web"))
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	s.reboot("a")
	migration := fixture.Migration("failback-drqv7wp4ln", "db")
	migration.Labels, migration.Spec.AddedNodeSelector = labels.Set{names.ManagedBy: names.ManagedByUs}, labels.Set{corev1.LabelHostname: "a"}
	s.create(migration)
	s.untilMigrating("db")

	db := s.vmi("db")
	replacements := []string{
		"5bb6f05f-c8d2-4d55-afac-2fd6be8139d9", string(db.UID),
		"d388150e-03f4-427c-8ac4-8815d0c7bdb9", string(db.OwnerReferences[0].UID),
		"2026-12-25T17:17", time.Now().UTC().Add(-time.Minute).Format("2006-01-02T15:04"),
	}
	for name, bootID := range map[string]string{"a": "ca4dc1a0-4040-4fd4-ad30-2babc32e4a05", "b": "first-boot-of-b", "c": "first-boot-of-c", "infra": "first-boot-of-infra"} {
		node := &corev1.Node{}
		s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: name}, node))
		_, since := objects.NodeReady(node)
		replacements = append(replacements,
			bootID+`","readySince":"2026-12-25T16:17:17Z`, node.Status.NodeInfo.BootID+`","readySince":"`+since.Format(time.RFC3339), bootID, node.Status.NodeInfo.BootID)
	}
	stored := strings.NewReplacer(replacements...).Replace(s.read("test/e2e/testdata/release-1-state.json"))
	s.must(s.ForgetState(s.ctx))
	s.create(&corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.State), Data: map[string]string{"state.json": stored}})

	s.tick()
	s.until("the Job follows the move", func() bool {
		return slices.ContainsFunc(s.state().InFlight, func(m state.Move) bool { return m.Phase == state.Started })
	})
	s.must(s.Stall(s.ctx, "a"))
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "a"}, s.places())
	assert.Equal(t, []string{"db", "web"}, s.disturbed())
	assert.Empty(t, s.state().InFlight)
	assert.Equal(t, 2, s.state().Counts.Moves[state.Migrate][state.Succeeded])
	assert.Contains(t, s.cli("history"), "failback-descheduler-cztw5")
}

// Release 2's codecs wrote the files. Only their UIDs, boot IDs and dates are replaced.
func TestAnAbsenceAMoveAndAHaltThatRelease2LeftAreFinished(t *testing.T) {
	s := newSite(t, notRemembering)
	s.onlyOn("b", func() { s.must(s.Create(s.ctx, plain("moving"), plain("away"), plain("halted").Restartable())) })
	s.create(fixture.VM("down").Home().Memory("1000Gi").Object())
	s.must(s.Stall(s.ctx, "a", sim.Migration))
	migration := fixture.Migration("failback-0123456789ab", "moving")
	migration.Labels, migration.Spec.AddedNodeSelector = labels.Set{names.ManagedBy: names.ManagedByUs}, labels.Set{corev1.LabelHostname: "a"}
	s.create(migration)
	s.untilMigrating("moving")

	replacements := []string{"vmi-uid-of-moving", string(s.vmi("moving").UID), "2030-01-15T12:00:00Z", text.Time(time.Now().Add(-time.Minute))}
	for _, vm := range []string{"moving", "away", "halted", "down"} {
		uid := types.UID(s.field("vm/"+vm, ".metadata.uid"))
		replacements = append(replacements, "vm-uid-of-"+vm, string(uid), string(homes.KeyOf(types.UID("vm-uid-of-"+vm))), string(homes.KeyOf(uid)))
	}
	for _, name := range []string{"a", "b", "c"} {
		node := &corev1.Node{}
		s.must(s.Client.Get(s.ctx, client.ObjectKey{Name: name}, node))
		_, since := objects.NodeReady(node)
		bootID := node.Status.NodeInfo.BootID
		replacements = append(replacements, "boot-of-"+name+`","readySince":"2030-01-14T12:00:00Z`, bootID+`","readySince":"`+text.Time(since), `"boot-of-`+name+`","startedAt`, `"`+bootID+`","startedAt`)
	}
	stored := func(part string) string {
		return strings.NewReplacer(replacements...).Replace(s.read("test/e2e/testdata/release-2-" + part + ".json"))
	}
	packed, err := state.Pack(json.RawMessage(stored("homes")))
	s.must(errors.Join(err, s.ForgetState(s.ctx)))
	old := &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.State), Data: map[string]string{"state.json": stored("state")}}
	old.Annotations = map[string]string{names.Brakes: stored("brakes")}
	s.create(old)
	s.must(client.IgnoreNotFound(s.Client.Delete(s.ctx, &corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.Homes)})))
	s.create(&corev1.ConfigMap{ObjectMeta: s.Failback.OwnMeta(names.Homes), Data: map[string]string{"version": "1"}, BinaryData: map[string][]byte{"homes.json.gz": packed}})
	s.set("rememberHomes", "true")

	s.must(s.Stall(s.ctx, "a"))
	s.keepTicking()
	s.until("the two that migrate are home", func() bool { return s.on("a") == 2 })
	s.untilWhy("halted", "RestartsHalted")
	s.kubectl("delete", "vm", "down", "-n", fixture.Namespace)
	s.until("the halt is over", func() bool { return s.places()["halted"] == "a" })
	assert.Equal(t, 2, s.state().Counts.Moves[state.Migrate][state.Succeeded])
}
