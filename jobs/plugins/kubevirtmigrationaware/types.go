package kubevirtmigrationaware

import (
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"vmfailback.io/failback/jobs/model/config"
)

// args has the fields of OpenShift's plugin of the same name. A zero duration means the default.
type args struct {
	metav1.TypeMeta `json:",inline"`

	MigrationCooldown                   metav1.Duration `json:"migrationCooldown,omitzero"`
	MaxMigrationCooldown                metav1.Duration `json:"maxMigrationCooldown,omitzero"`
	MigrationHistoryWindow              metav1.Duration `json:"migrationHistoryWindow,omitzero"`
	RequireSoftTainterImprovementTarget bool            `json:"requireSoftTainterImprovementTarget,omitempty"`
}

func (a *args) DeepCopyObject() runtime.Object { return new(*a) }

// argsOf takes a missing args block as an empty one.
func argsOf(object runtime.Object) *args {
	if a, ok := object.(*args); ok && a != nil {
		return a
	}
	return &args{}
}

func (a *args) backoff() config.Backoff {
	defaults := config.Defaults().Backoff
	return config.Backoff{
		Base:   cmp.Or(a.MigrationCooldown.Duration, defaults.Base),
		Max:    cmp.Or(a.MaxMigrationCooldown.Duration, defaults.Max),
		Window: cmp.Or(a.MigrationHistoryWindow.Duration, defaults.Window),
	}
}

func validate(object runtime.Object) error {
	a := argsOf(object)
	base, limit := a.MigrationCooldown.Duration, a.MaxMigrationCooldown.Duration
	switch {
	case min(base, limit, a.MigrationHistoryWindow.Duration) < 0:
		return errors.New("migrationCooldown, maxMigrationCooldown and migrationHistoryWindow must not be negative; leave one out for its default")
	case limit > 0 && limit < base:
		return fmt.Errorf("maxMigrationCooldown (%s) is shorter than migrationCooldown (%s); raise it", limit, base)
	}
	return nil
}
