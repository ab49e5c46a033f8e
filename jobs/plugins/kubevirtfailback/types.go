package kubevirtfailback

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// args is empty: the settings are in failback-config, where boot-watch and the CLI read them too.
type args struct {
	metav1.TypeMeta `json:",inline"`
}

func (a *args) DeepCopyObject() runtime.Object { return new(*a) }
