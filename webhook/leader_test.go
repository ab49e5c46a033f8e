package webhook

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// abandonedLock is a Lease whose holder has gone.
type abandonedLock struct {
	resourcelock.Interface
	held resourcelock.LeaderElectionRecord
}

func (*abandonedLock) Identity() string   { return "this replica" }
func (*abandonedLock) Describe() string   { return "the Lease" }
func (*abandonedLock) RecordEvent(string) {}

func (l *abandonedLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return new(l.held), []byte(l.held.HolderIdentity), nil
}

func (l *abandonedLock) Update(_ context.Context, held resourcelock.LeaderElectionRecord) error {
	l.held = held
	return nil
}

func TestAReplicaTakesOverAnAbsurdLeaseAfterOneTerm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		lock := &abandonedLock{held: resourcelock.LeaderElectionRecord{
			HolderIdentity: "gone", LeaseDurationSeconds: math.MaxInt32, RenewTime: metav1.NewTime(began.AddDate(100, 0, 0)),
		}}
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		lead(ctx, lock, func(context.Context) { stop() })
		assert.WithinRange(t, time.Now(), began.Add(leaseDuration), began.Add(2*leaseDuration), "by the bubble's clock")
	})
}
