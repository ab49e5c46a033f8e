package kube

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/text"
)

// Emit writes events before it returns: client-go's recorder is asynchronous, and loses them when
// a Job exits. An event is never worth failing a run for, so errors are only logged.
func (c *Client) Emit(ctx context.Context, events ...objects.Event) {
	self := names.Self()
	for _, e := range events {
		now := metav1.Now()
		event := &corev1.Event{
			ObjectMeta:          metav1.ObjectMeta{GenerateName: "failback-", Namespace: cmp.Or(e.About.Namespace, metav1.NamespaceDefault)},
			InvolvedObject:      e.About,
			Type:                corev1.EventTypeNormal,
			Reason:              e.Reason,
			Message:             text.Printable(fmt.Sprintf("%.1000s", e.Message)),
			Source:              corev1.EventSource{Component: names.ManagedByUs},
			ReportingController: "vmfailback.io/failback",
			ReportingInstance:   self.Name,
			FirstTimestamp:      now,
			LastTimestamp:       now,
			Count:               1,
		}
		if e.Warning {
			event.Type = corev1.EventTypeWarning
		}
		if err := c.Create(ctx, event); err != nil {
			klog.FromContext(ctx).Error(err, "Could not write an event", "reason", e.Reason, "object", e.About.Name)
		}
	}
}
