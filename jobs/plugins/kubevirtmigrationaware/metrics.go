package kubevirtmigrationaware

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The names and labels are those of OpenShift's plugin, so that its dashboards keep working.
var (
	blocks = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "descheduler_kubevirt_eviction_blocks_total", Help: "Evictions of VMs that KubevirtMigrationAware refused.",
	}, []string{"reason", "node", "namespace"})
	cooldowns = metrics.NewHistogram(&metrics.HistogramOpts{
		Name: "descheduler_kubevirt_effective_cooldown_seconds", Help: "Lengths of the cooldowns that refused an eviction.",
		Buckets: metrics.ExponentialBuckets(225, 2, 9),
	})
	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(blocks, cooldowns) })
)

// blockReason is a value of the reason label.
type blockReason string

const (
	inProgress blockReason = "migration_in_progress"
	cooling    blockReason = "cooldown"
	noTarget   blockReason = "no_eligible_target"
	unreadable blockReason = "unreadable"
)
