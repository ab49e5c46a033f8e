// Package plugins lets any descheduler build link KubevirtFailback and KubevirtMigrationAware.
// Register is failback's one supported Go API.
package plugins

import (
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"

	"vmfailback.io/failback/jobs/plugins/kubevirtfailback"
	"vmfailback.io/failback/jobs/plugins/kubevirtmigrationaware"
)

// Register adds both plugins. Call it after descheduler.SetupPlugins, which replaces the global registry.
// The plugins find failback's ConfigMaps in $FAILBACK_NAMESPACE, or else in failback-system.
func Register(registry pluginregistry.Registry) {
	kubevirtfailback.Register(registry)
	kubevirtmigrationaware.Register(registry)
}
