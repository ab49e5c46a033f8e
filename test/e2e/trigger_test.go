package e2e

import (
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube/trigger"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/lab"
)

var request = trigger.Request{Trigger: state.TriggerReturn, Settings: config.Defaults()}

// finishJob has the real controller end the Job.
func (s *site) finishJob() {
	s.must(s.Merge(s.ctx, s.job(), `{"spec":{"activeDeadlineSeconds":0}}`))
	s.until("the Job has finished", func() bool { return !objects.JobActive(s.job()) })
}

func TestRacingTriggersLeaveExactlyOneJob(t *testing.T) {
	s := newSite(t)
	s.must(s.Cordon(s.ctx, "infra", true)) // No pod runs, so a Job stays active.
	c := s.connect(s.as(names.BootWatch))
	for round := range 60 {
		var results [3]trigger.Result
		var racing sync.WaitGroup
		for i := range results {
			racing.Go(func() {
				var err error
				results[i], err = trigger.Start(s.ctx, c, request)
				assert.NoError(t, err)
			})
		}
		racing.Wait()
		job, created := s.job(), 0
		require.True(t, objects.JobActive(job))
		for _, result := range results {
			require.Equal(t, job.UID, result.Job.UID, "an active Job was deleted in round %d", round)
			if result.Created {
				created++
			}
		}
		require.Equal(t, 1, created)
		if round%2 == 0 {
			s.finishJob()
		} else {
			s.must(s.Client.Delete(s.ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground)))
		}
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestALateDeleteSparesTheRivalsJob(t *testing.T) {
	s := newSite(t)
	s.must(s.Cordon(s.ctx, "infra", true))
	s.cli("run")
	s.finishJob()
	var rival trigger.Result
	slow := s.as(names.BootWatch)
	slow.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (response *http.Response, err error) {
			if r.Method == http.MethodDelete {
				rival, err = trigger.Start(s.ctx, s.Failback, request)
				assert.NoError(t, err)
			}
			return next.RoundTrip(r)
		})
	})
	result, err := trigger.Start(s.ctx, s.connect(slow), request)
	require.NoError(t, err)
	assert.False(t, result.Created)
	assert.Equal(t, rival.Job.UID, s.job().UID)
}

func TestMissingAccessIsNamed(t *testing.T) {
	s := newSite(t)
	s.undo("apply", "-k", lab.DefaultOverlay)
	s.kubectl("delete", "clusterrolebinding", names.Descheduler)
	_, err := trigger.Start(s.ctx, s.connect(s.as(names.BootWatch)), request)
	assert.ErrorContains(t, err, "without ClusterRoleBinding failback-descheduler")
	assert.Nil(t, s.job())

	run := s.descheduler(config.BuiltinPolicy)
	assert.Equal(t, 1, run.code)
	assert.Contains(t, run.errOut, "forbidden")
}
