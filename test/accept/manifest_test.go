package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// vmWith returns a VirtualMachine whose template has this spec.
func vmWith(spec string) string {
	return "{kind: VirtualMachine, metadata: {name: web}, spec: {template: {spec: {" + spec + "}}}}\n"
}

func fileWith(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "vm.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAManifestThatCannotBeCopiedSafelyIsRefused(t *testing.T) {
	const claim = "volumes: [{name: data, persistentVolumeClaim: {claimName: shared}}]"
	cases := map[string]struct{ given, want string }{
		"an empty file":   {"", "it holds no VirtualMachine with a template"},
		"no template":     {"kind: VirtualMachine", "it holds no VirtualMachine with a template"},
		"two VMs":         {vmWith("") + "---\n" + vmWith(""), "it holds more than one VirtualMachine"},
		"another kind":    {vmWith("") + "---\nkind: Service", `it holds a "Service"; apply that yourself`},
		"a misspelt key":  {"{kind: VirtualMachine, spec: {templates: {}}}", `unknown field "templates"`},
		"not YAML":        {"{", "yaml: line 1"},
		"a disk on hosts": {vmWith("volumes: [{name: data, hostDisk: {path: /disk.img, type: Disk}}]"), "would all write to volume data"},
		"a memory dump":   {vmWith("volumes: [{name: data, memoryDump: {claimName: dump}}]"), "would all write to volume data"},
		"a LUN":           {vmWith(claim + ", domain: {devices: {disks: [{name: data, lun: {}}]}}"), "would all write to claim shared"},
		"a filesystem":    {vmWith(claim + ", domain: {devices: {filesystems: [{name: data, virtiofs: {}}]}}"), "would all write to claim shared"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			_, err := readManifest(fileWith(t, tc.given))
			assert.ErrorContains(t, err, tc.want)
		})
	}
}

func TestAVolumeInTheManifestKeepsItsData(t *testing.T) {
	m, err := readManifest(fileWith(t, "# A comment alone.\n---\n{kind: PersistentVolume, spec: {persistentVolumeReclaimPolicy: Delete}}\n---\n"+vmWith("")))
	require.NoError(t, err)
	want := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain}}
	want.Kind = "PersistentVolume"
	assert.Equal(t, []companion{{want.Kind, want}}, m.companions)
}

func TestEachCopyHasItsOwnDataVolumesAndWritesToNoOtherClaim(t *testing.T) {
	m, err := readManifest(fileWith(t, `
kind: VirtualMachine
spec:
  dataVolumeTemplates:
  - {metadata: {name: root, labels: {app: web}}, spec: {source: {blank: {}}}}
  - {metadata: {name: scratch}, spec: {source: {blank: {}}}}
  template:
    spec:
      volumes:
      - {name: by-claim, persistentVolumeClaim: {claimName: scratch}}
      - {name: by-data-volume, dataVolume: {name: root}}
      - {name: claim, persistentVolumeClaim: {claimName: films}}
      - {name: data-volume, dataVolume: {name: golden}}
      - {name: image, containerDisk: {image: tools}}
`))
	require.NoError(t, err)
	assert.Equal(t, []string{"films", "golden"}, m.sharedClaims)

	own := func(name string) virtv1.VolumeSource {
		return virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: name}}
	}
	layerOver := func(claim string) virtv1.VolumeSource {
		return virtv1.VolumeSource{Ephemeral: &virtv1.EphemeralVolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim, ReadOnly: true},
		}}
	}
	r := &run{model: m}
	for _, name := range []string{"first", "second"} {
		spec := r.copyOfVM(name).Spec
		assert.Equal(t, []virtv1.Volume{
			{Name: "by-claim", VolumeSource: own(name + "-disk1")},
			{Name: "by-data-volume", VolumeSource: own(name + "-disk0")},
			{Name: "claim", VolumeSource: layerOver("films")},
			{Name: "data-volume", VolumeSource: layerOver("golden")},
			{Name: "image", VolumeSource: virtv1.VolumeSource{ContainerDisk: &virtv1.ContainerDiskSource{Image: "tools"}}},
		}, spec.Template.Spec.Volumes)
		require.Len(t, spec.DataVolumeTemplates, 2)
		assert.Equal(t, name+"-disk0", spec.DataVolumeTemplates[0].Name)
		assert.Equal(t, name+"-disk1", spec.DataVolumeTemplates[1].Name)
		assert.Empty(t, spec.DataVolumeTemplates[0].Labels)
		assert.Equal(t, m.vm.Spec.DataVolumeTemplates[0].Spec, spec.DataVolumeTemplates[0].Spec)
	}
}
