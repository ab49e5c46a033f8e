package store

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/homes"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/objects"
)

// FetchHomes reads ConfigMap failback-homes. If there is none, it returns an empty one.
func FetchHomes(ctx context.Context, c *kube.Client) (*corev1.ConfigMap, error) {
	return fetch(ctx, c, names.Homes)
}

// SaveHomes writes the record into a ConfigMap that was read before. It loses to any write in between.
func SaveHomes(ctx context.Context, c *kube.Client, record *homes.Record, cm *corev1.ConfigMap) error {
	if err := record.Encode(cm); err != nil {
		return err
	}
	return write(ctx, c, cm)
}

// UpdateHomes changes the record, whatever else has been written. change reports whether there is anything to write.
func UpdateHomes(ctx context.Context, c *kube.Client, change func(*homes.Record) bool) error {
	return retry.OnError(Patience, objects.Raced, func() error {
		cm, err := FetchHomes(ctx, c)
		if err != nil {
			return err
		}
		record, err := homes.Decode(cm)
		if err != nil || !change(record) {
			return err
		}
		return SaveHomes(ctx, c, record, cm)
	})
}

// LoadAbsences reads the log of those that have ended.
func LoadAbsences(ctx context.Context, c *kube.Client) (homes.Log, error) {
	cm, err := fetch(ctx, c, names.Absences)
	if err != nil {
		return nil, err
	}
	return homes.DecodeLog(cm)
}

// LogAbsences adds to that log.
func LogAbsences(ctx context.Context, c *kube.Client, ended []homes.Entry) error {
	return retry.OnError(Patience, objects.Raced, func() error {
		cm, err := fetch(ctx, c, names.Absences)
		if err != nil {
			return err
		}
		log, err := homes.DecodeLog(cm)
		if err == nil {
			err = log.With(ended).Encode(cm)
		}
		if err != nil {
			return err
		}
		return write(ctx, c, cm)
	})
}

// Steers asks the API server to call the webhook, and reports whether that is ready to steer. A hook that fails
// open hides its own faults, so this takes a dry run of a write that only the webhook would change.
func Steers(ctx context.Context, c *kube.Client) (bool, error) {
	probe := &corev1.ConfigMap{ObjectMeta: c.OwnMeta(names.State)}
	probe.Labels[names.Probe] = "asked"
	err := c.Update(ctx, probe, client.DryRunAll)
	return probe.Labels[names.Probe] == names.ProbeAnswer, err
}
