package bootwatch

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// patchCounter refuses the first patches that it gets.
type patchCounter struct {
	client.Writer
	refusals, patches int
}

func (c *patchCounter) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	c.patches++
	if c.patches <= c.refusals {
		return errors.New("refused")
	}
	return nil
}

func TestOnlyATickAtWorkExtendsItsDeadline(t *testing.T) {
	for name, tc := range map[string]struct {
		job               string
		works             time.Duration
		refusals, patches int
	}{
		"an idle tick writes nothing":     {job: "tick", works: time.Second},
		"a long one writes once":          {job: "tick", works: time.Hour, patches: 1},
		"a refusal is tried again":        {job: "tick", works: time.Hour, refusals: 2, patches: 3},
		"outside a Job, nothing is asked": {works: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &patchCounter{refusals: tc.refusals}
				stop := extendDeadline(klog.NewContext(t.Context(), logr.Discard()), c, client.ObjectKey{Name: tc.job})
				<-time.After(tc.works) // The clock is fake.
				stop()
				assert.Equal(t, tc.patches, c.patches)
			})
		})
	}
}
