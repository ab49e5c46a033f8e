package objects_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"vmfailback.io/failback/jobs/model/objects"
)

func TestAnAbsurdLeaseIsNotBelieved(t *testing.T) {
	now := time.Date(2030, time.January, 15, 12, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		seconds int32
		age     time.Duration
		held    bool
	}{
		"just renewed":            {15, time.Second, true},
		"by a clock that is fast": {15, -20 * time.Second, true},
		"expired":                 {15, time.Minute, false},
		"for decades":             {math.MaxInt32, time.Minute, false},
		"negative":                {math.MinInt32, time.Second, false},
		"renewed in the future":   {15, -time.Hour, false},
	} {
		lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("a"), LeaseDurationSeconds: &c.seconds, RenewTime: new(metav1.NewMicroTime(now.Add(-c.age))),
		}}
		assert.Equal(t, c.held, objects.LeaseIsHeld(lease, now), name)
	}
}
