// Package check proves that an install works, and says how to mend what does not. It changes nothing.
package check

import (
	"context"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// Status is how a check came out.
type Status string

// The statuses. A warning is something that may be intended.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Result is one check's finding.
type Result struct {
	Name    string `json:"name"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

const reapply = "Run `kubectl apply -k` again, with the overlay that you installed from."

type checker struct {
	client *kube.Client
	s      *snapshot.Snapshot
}

// Run makes every check. It returns an error only if the cluster cannot be read at all.
func Run(ctx context.Context, c *kube.Client) ([]Result, error) {
	s, err := gather.ForForecast(ctx, c)
	if err != nil {
		return nil, err
	}
	k := checker{c, returns.CaughtUp(s)}
	var results []Result
	for _, check := range []struct {
		name string
		run  func(context.Context) Result
	}{
		{"install", k.install}, {"settings", k.settings}, {"window", k.window}, {"namespaces", k.namespaces}, {"state", k.state},
		{"certificate", k.certificate}, {"stamping", k.stamping}, {"guard", k.guard}, {"rbac", k.rbac}, {"access", k.access},
		{"boot-watch", k.bootWatch}, {"job", k.job}, {"restarts", k.restarts},
		{"kubevirt", k.kubeVirt}, {"nodes", k.nodes}, {"homes", k.homes}, {"annotations", k.annotations}, {"spare-room", k.spareRoom}, {"other-deschedulers", k.otherDeschedulers},
	} {
		result := check.run(ctx)
		result.Name = check.name
		results = append(results, result)
	}
	return results, ctx.Err()
}

func ok(message string) Result { return Result{Status: OK, Message: message} }
func warn(message, remedy string) Result {
	return Result{Status: Warning, Message: message, Remedy: remedy}
}
func failed(message, remedy string) Result {
	return Result{Status: Failed, Message: message, Remedy: remedy}
}

func unreadable(err error) Result {
	switch {
	case apierrors.IsForbidden(err):
		return warn("not checked: "+text.OneLine(err), "Check as a cluster administrator.")
	case apierrors.IsNotFound(err):
		return failed(text.OneLine(err), reapply)
	}
	return failed(text.OneLine(err), "Mend that, and check again.")
}

// together joins the warnings of one check.
func together(warnings []Result, otherwise string) Result {
	if len(warnings) == 0 {
		return ok(otherwise)
	}
	var messages, remedies []string
	for _, w := range warnings {
		messages, remedies = append(messages, w.Message), append(remedies, w.Remedy)
	}
	return warn(strings.Join(messages, "; "), strings.Join(remedies, " "))
}
