package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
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
	s.untilLogged(s.job(), "Following a move")
	s.must(s.Stall(s.ctx, "a"))
	s.serveAll()
	assert.Equal(t, lab.Places{"db": "a", "web": "a"}, s.places())
	assert.Equal(t, []string{"db", "web"}, s.disturbed())
	assert.Empty(t, s.state().InFlight)
	assert.Equal(t, 2, s.state().Counts.Moves[state.Migrate][state.Succeeded])
	assert.Contains(t, s.cli("history"), "failback-descheduler-cztw5")
}
