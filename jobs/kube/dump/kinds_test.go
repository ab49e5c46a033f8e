package dump_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	virtv1 "kubevirt.io/api/core/v1"

	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

func TestAFileTellsNoNetworksFromNoMultus(t *testing.T) {
	const missing = "no NetworkAttachmentDefinition apps/lan"
	s := fixture.Site(fixture.VM("db").Restartable().With(func(spec *virtv1.VirtualMachineInstanceSpec) {
		spec.Networks = []virtv1.Network{{Name: "lan", NetworkSource: virtv1.NetworkSource{Multus: &virtv1.MultusNetwork{NetworkName: "lan"}}}}
	}).Away("b").Objects()...)
	planOf := func(text string) string {
		read, warnings, err := dump.Read(strings.NewReader(text))
		require.NoError(t, err)
		return planText(t, read) + strings.Join(warnings, "\n")
	}
	noMultus, _ := written(t, s)
	assert.NotContains(t, planOf(noMultus), "NetworkAttachmentDefinition")
	s.Parts.Networks.Status = snapshot.Read
	noNetworks, _ := written(t, s)
	assert.Contains(t, planOf(noNetworks), missing)

	_, byKubectl, _ := strings.Cut(noMultus, "---\n")
	assert.Contains(t, planOf(byKubectl), `"method":"restart"`)
	assert.Contains(t, planOf(byKubectl), "the file has no NetworkAttachmentDefinition objects")
	assert.Contains(t, planOf(byKubectl+"---\n{apiVersion: k8s.cni.cncf.io/v1, kind: NetworkAttachmentDefinitionList, items: []}"), missing)
}

func TestTheHeaderOfAnEarlierReleaseStillSaysWhatWasUnread(t *testing.T) {
	s, _, err := dump.Read(strings.NewReader(`{apiVersion: vmfailback.io/v1, kind: Snapshot, unread: {kubeVirt: a, migrationCRD: b,
		longhorn: c, longhornVolumes: d, daemonSets: e, quotas: f, priorityClasses: g}}`))
	require.NoError(t, err)
	var causes string
	for _, part := range []snapshot.Part{
		s.Parts.KubeVirt, s.Parts.MigrationCRD, s.Parts.Longhorn, s.Parts.LonghornVolumes, s.Parts.DaemonSets, s.Parts.Quotas, s.Parts.PriorityClasses, s.Parts.Networks,
	} {
		causes += part.Unknown()
	}
	assert.Equal(t, "abcdefg", causes)
}
