package stamp_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/decide/stamp"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
)

func decide(t *testing.T, kind string, object client.Object, inScope bool) stamp.Edit {
	t.Helper()
	text, err := json.Marshal(object)
	require.NoError(t, err)
	var o stamp.Object
	require.NoError(t, json.Unmarshal(text, &o))
	return o.Decide(kind, inScope)
}

func TestRule(t *testing.T) {
	add, remove := stamp.Edit{Add: true}, stamp.Edit{Remove: []string{names.Evict, names.Stamped}}
	const evict, ours = names.Evict, names.Stamped
	for name, tc := range map[string]struct {
		annotations stamp.Annotations
		outOfScope  bool
		want        stamp.Edit
	}{
		"plain":                         {want: add},
		"out of scope":                  {outOfScope: true},
		"already stamped":               {annotations: stamp.Annotations{evict: "true", ours: "true"}},
		"the user's stamp is not taken": {annotations: stamp.Annotations{evict: ""}},
		"never":                         {annotations: stamp.Annotations{names.Method: " Never"}},
		"a mistyped method":             {annotations: stamp.Annotations{names.Method: "nevr"}},
		"prefer-no-eviction":            {annotations: stamp.Annotations{names.PreferNoEvict: ""}},
		"evict false":                   {annotations: stamp.Annotations{evict: "false"}},
		"a later opt-out":               {annotations: stamp.Annotations{evict: "true", ours: "true", names.Method: "never"}, want: remove},
		"left the scope":                {annotations: stamp.Annotations{evict: "true", ours: "true"}, outOfScope: true, want: remove},
		"the user's stamp stays":        {annotations: stamp.Annotations{evict: "true", names.Method: "never"}},
		"the user's false stays":        {annotations: stamp.Annotations{evict: "false", ours: "true"}, want: stamp.Edit{Remove: []string{ours}}},
	} {
		for _, guest := range []*fixture.Guest{fixture.VM("x"), fixture.VMIRS("x"), fixture.VMI("x")} {
			guest.Template.ObjectMeta.Annotations = tc.annotations
			assert.Equal(t, tc.want, decide(t, guest.Kind, guest.Object(), !tc.outOfScope), "%s, on a %s", name, guest.Kind)
		}
	}
}

func TestAnOwnersOptOutHoldsForItsTemplateAndItsVMI(t *testing.T) {
	vm := fixture.VM("x").Object()
	vm.SetAnnotations(stamp.Annotations{names.Method: "never"})
	assert.True(t, decide(t, names.KindVM, vm, true).Empty())
	assert.True(t, decide(t, names.KindVMI, fixture.Instance(vm), true).Empty())
}
