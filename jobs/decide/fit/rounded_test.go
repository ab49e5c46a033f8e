package fit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSizesReadAsPeopleWriteThem(t *testing.T) {
	for name, c := range map[corev1.ResourceName]struct{ amount, want string }{
		"hugepages-1Gi": {"17179869184", "16Gi"}, "hugepages-2Mi": {"512Mi", "512Mi"}, "storage": {"1G", "954Mi"}, "memory": {"1G", "954Mi"},
		"sgx.intel.com/epc": {"512Ki", "512Ki"}, "cpu": {"1.5", "1500m"}, "devices.kubevirt.io/kvm": {"1024", "1024"},
	} {
		assert.Equal(t, c.want, rounded(name, resource.MustParse(c.amount)), name)
	}
}
