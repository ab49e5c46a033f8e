package plugins

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/klog/v2"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
)

func TestAProgramThatLinksThePluginsMayRegisterKlogsFlags(t *testing.T) {
	registry := pluginregistry.NewRegistry()
	Register(registry)
	assert.Len(t, registry, 2)
	assert.NotPanics(t, func() { klog.InitFlags(nil) })
}
