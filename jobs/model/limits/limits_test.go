package limits_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/model/limits"
)

func TestOrdinaryAliasesAndQuantitiesPass(t *testing.T) {
	assert.NoError(t, limits.CheckAliases([]byte("a: &labels {app: db}\nb: *labels\nc: x && y *")))
	for _, text := range []string{`"4Gi"`, `"1Ei"`, `"1E"`, `"12e6"`, `"500m"`, `1.5`, `null`} {
		var got, want resource.Quantity
		assert.NoError(t, errors.Join(limits.Unmarshal([]byte(text), &got), want.UnmarshalJSON([]byte(text))))
		assert.Equal(t, want, got)
	}
}

func TestNestedAliasesAreCounted(t *testing.T) {
	text := "a0: &a0 [x, x]\n"
	for i := range 60 {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	assert.ErrorContains(t, limits.CheckAliases([]byte(text)), "aliases expand")
	assert.ErrorContains(t, limits.CheckAliases([]byte("a: &a [*a]")), "aliases expand")
}

func FuzzWhatPassesIsSmall(f *testing.F) {
	f.Add("a: &a [x, y]\nb: *a")
	f.Add(`"1e99"`)
	f.Fuzz(func(t *testing.T, text string) {
		var quantity resource.Quantity
		if limits.Unmarshal([]byte(text), &quantity) == nil {
			assert.Less(t, len(quantity.AsDec().String()), 300)
		}
		if limits.CheckAliases([]byte(text)) == nil {
			expanded, _ := yaml.YAMLToJSON([]byte(text))
			assert.Less(t, len(expanded), 10*(4*len(text)+256<<10))
		}
	})
}
