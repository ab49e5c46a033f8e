package dump_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"vmfailback.io/failback/jobs/kube/dump"
)

func TestAMisspeltSourceOfAHomeIsRefused(t *testing.T) {
	_, err := dump.ReadHomes("-", strings.NewReader(`{"homes":[{"name":"db","home":"a"},{"name":"web","home":"a","source":"Affinity"}]}`))
	assert.ErrorContains(t, err, `home 2 has the source "Affinity"`)
}
