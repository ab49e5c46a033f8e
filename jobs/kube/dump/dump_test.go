package dump_test

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/test/fixture"
)

func site() *snapshot.Snapshot {
	claim, pv := fixture.Volume("disk", snapshot.LonghornDriver, corev1.ReadWriteMany)
	volume := &snapshot.LonghornVolume{ObjectMeta: metav1.ObjectMeta{Namespace: "longhorn-system", Name: pv.Spec.CSI.VolumeHandle}}
	volume.Status.Robustness = "healthy"
	return fixture.Site(slices.Concat(
		[]metav1.Object{fixture.Config("method", "migrate-or-restart"), claim, pv, volume, fixture.CSINode("a", snapshot.LonghornDriver)},
		fixture.VM("db").Claim("disk").Away("b").Objects(), fixture.VMIRS("web").Bridged().Away("c").Objects(), fixture.VMI("cam").Bridged().Away("c").Objects())...)
}

func written(tb testing.TB, s *snapshot.Snapshot) (asYAML, asJSON string) {
	tb.Helper()
	var y, j strings.Builder
	require.NoError(tb, dump.WriteYAML(&y, s))
	require.NoError(tb, dump.WriteJSON(&j, s))
	return y.String(), j.String()
}

func planText(t *testing.T, s *snapshot.Snapshot) string {
	t.Helper()
	text, err := json.Marshal(plan.Make(s, fixture.Noon, plan.Options{}))
	require.NoError(t, err)
	return string(text)
}

// kubectlDump returns the site's documents as kubectl would give them: with no header, and without one kind.
func kubectlDump(t *testing.T, without string) string {
	t.Helper()
	asYAML, _ := written(t, site())
	unwanted := regexp.MustCompile(`(?m)^kind: (Snapshot|EndOfSnapshot|` + without + `)$`)
	return strings.Join(slices.DeleteFunc(strings.Split(asYAML, "---\n"), unwanted.MatchString), "---\n")
}

func TestEveryFormOfAFileGivesTheSamePlan(t *testing.T) {
	asYAML, asJSON := written(t, site())
	yamlList, err := yaml.JSONToYAML([]byte(asJSON))
	require.NoError(t, err)
	crlf := strings.ReplaceAll(asYAML, "\n", "\r\n")
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		require.NoError(t, err)
		return encoded
	}
	items := strings.Split(asJSON, "\n")
	want := planText(t, site())
	require.Contains(t, want, `"name":"db","from":"b","to":"a"`)
	for name, text := range map[string]string{
		"YAML documents": asYAML, "a JSON List": asJSON, "a YAML List": string(yamlList), "a kubectl dump": kubectlDump(t, ""),
		"a JSON stream": strings.ReplaceAll(strings.Join(items[1:len(items)-2], "\n"), "},\n", "}\n"),
		"CRLF":          crlf, "a BOM": "\ufeff" + asJSON, "empty documents": "---\n# note\n---\n" + asYAML + "---\n",
		"YAML from PowerShell 5":             utf16(unicode.LittleEndian, asYAML),
		"JSON from PowerShell 5":             utf16(unicode.LittleEndian, asJSON),
		"UTF-16BE":                           utf16(unicode.BigEndian, asYAML),
		"a BOM and CRLF":                     "\ufeff" + crlf,
		"joined files with a BOM each":       "\ufeff" + strings.ReplaceAll(kubectlDump(t, ""), "---\n", "---\n\ufeff"),
		"a comment in Windows-1252":          "# caf\xe9\n" + asYAML,
		"times as YAML libraries write them": strings.ReplaceAll(asYAML, "T12:00:00Z", " 12:00:00+00:00"),
		"unknown kinds":                      asYAML + "---\n{apiVersion: example.io/v1, kind: Node, metadata: {name: a}, spec: 7}\n",
	} {
		s, _, err := dump.Read(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.JSONEq(t, want, planText(t, s), name)
	}
}

func TestAFileThatLacksAKindSaysWhich(t *testing.T) {
	for _, kind := range []string{
		"Node", "Namespace", "Pod", "VirtualMachine", "VirtualMachineInstance", "VirtualMachineInstanceReplicaSet",
		"PersistentVolumeClaim", "PersistentVolume", "CSINode", "Volume",
	} {
		_, _, err := dump.Read(strings.NewReader(kubectlDump(t, kind)))
		require.Error(t, err, kind)
		assert.Regexp(t, `the plan needs: `+kind+`[ .]`, err.Error())
	}
}

func TestAFileThatLacksAnOptionalKindStillPlans(t *testing.T) {
	s := site()
	s.Add(fixture.Config("method", "migrate-or-restart", "readyDaemonSets", "rook/csi"))
	s.VMIs[snapshot.Name{Namespace: fixture.Namespace, Name: "db"}].Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{Completed: true}
	s.VMIRSs[snapshot.Name{Namespace: fixture.Namespace, Name: "web"}].Spec.Template.Spec.PriorityClassName = "gold"
	asYAML, _ := written(t, s)
	_, withoutHeader, _ := strings.Cut(strings.TrimPrefix(asYAML, "---\n"), "---\n")
	read, warnings, err := dump.Read(strings.NewReader(withoutHeader))
	require.NoError(t, err)
	assert.Contains(t, planText(t, read), `"name":"db","from":"b","to":"a"`)
	for _, kind := range []string{"DaemonSet", "PriorityClass", "ResourceQuota", "VirtualMachineInstanceMigration"} {
		assert.Contains(t, strings.Join(warnings, "\n"), "no "+kind+" objects")
	}
	_, warnings, err = dump.Read(strings.NewReader(asYAML))
	require.NoError(t, err)
	assert.Empty(t, warnings, "a snapshot says which kinds it covers")
}

func TestADumpOfAClusterWithNoVMsIsNoError(t *testing.T) {
	text := kubectlDump(t, `Pod|VirtualMachine\w*`)
	_, warnings, err := dump.Read(strings.NewReader(text))
	require.NoError(t, err)
	assert.Contains(t, strings.Join(warnings, "\n"), "no VirtualMachineInstance")

	_, _, err = dump.Read(strings.NewReader(text + "---\n{apiVersion: apps/v1, kind: DaemonSet, metadata: {namespace: longhorn-system, name: x}}"))
	assert.ErrorContains(t, err, "Node.longhorn.io")
}

func TestABadFileNamesTheCause(t *testing.T) {
	asYAML, asJSON := written(t, site())
	for cause, text := range map[string]string{
		"lacks objects":               "",
		"control characters":          "\x1f\x8b\x08\x00\x00",
		"not a Kubernetes object":     "NAME STATUS\na Ready\n",
		"not valid YAML or JSON":      strings.Replace(asJSON, "[", "[}", 1),
		"put a line with ---":         "kind: List\nitems: []\nkind: List\nitems: []\n",
		"must be spelt Pod":           strings.Replace(asYAML, "kind: Pod", "kind: pod", 1),
		"not an RFC 3339 time":        strings.Replace(asYAML, ":00Z", "", 1),
		"cut short":                   "apiVersion: v1\nitems:\n- apiVersion: v1\n",
		"upgrade the CLI":             strings.Replace(asYAML, "vmfailback.io/v2", "vmfailback.io/v3", 1),
		"Node a: json: cannot":        "{apiVersion: v1, kind: Node, metadata: {name: a}, spec: 7}",
		"lists are nested too deeply": "[[[[[[[]]]]]]]",
	} {
		_, _, err := dump.Read(strings.NewReader(text))
		assert.ErrorContains(t, err, cause)
	}
}

func TestAnEditThatHidesAVMGetsAWarning(t *testing.T) {
	asYAML, _ := written(t, site())
	for warning, edit := range map[string][2]string{
		"affinity of apps/db is not valid": {"operator: In", "operator: IN"},
		"weight is not from 1 to 100":      {"weight: 100", "weight: null"},
		"no valid name and namespace":      {"namespace: apps", "namespace: äpps"},
	} {
		_, warnings, err := dump.Read(strings.NewReader(strings.ReplaceAll(asYAML, edit[0], edit[1])))
		require.NoError(t, err)
		assert.Contains(t, strings.Join(warnings, "\n"), warning)
	}
}

func TestASnapshotHoldsNoSecrets(t *testing.T) {
	const secret = "not-for-snapshots"
	r := fixture.VM("db").Away("b")
	r.Owner.SetAnnotations(map[string]string{corev1.LastAppliedConfigAnnotation: secret})
	r.Pod.Spec.Containers[0].Env, r.Pod.Spec.Containers[0].Args = []corev1.EnvVar{{Name: "TOKEN", Value: secret}}, []string{secret}
	require.Contains(t, fixture.CloudInit, secret)
	asYAML, _ := written(t, fixture.Site(r.Objects()...))
	assert.Contains(t, asYAML, "virt-launcher-db")
	assert.NotContains(t, asYAML, secret)
}

func FuzzRead(f *testing.F) {
	asYAML, asJSON := written(f, site())
	f.Add([]byte(asYAML))
	f.Add([]byte(asJSON))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, _, err := dump.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		assert.Len(t, report.TakeSurvey(s, fixture.Noon).Away, len(home.Away(s)))
	})
}
