package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

type waitFlags struct {
	node, beforeDrain string
	timeout           time.Duration
	strict            bool
	format            output
	// vms are the arguments, and namespace is theirs.
	vms       []string
	namespace string
}

func (a *app) wait() *cobra.Command {
	const beforeADrain = 10 * time.Minute
	f := waitFlags{timeout: time.Hour}
	cmd := &cobra.Command{
		Use:   "wait [VM...]",
		Short: "Wait until no VM that can still come home is away; it starts nothing",
		Example: `  kubectl uncordon node-a && failback wait --node node-a
  failback wait --before-drain node-b
  failback wait db -n apps --timeout 2h`,
		Annotations:       map[string]string{takesNamespace: ""},
		ValidArgsFunction: a.completeVMs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			f.vms, f.namespace = args, a.namespaceFor(args)
			if f.beforeDrain != "" && f.namespace != "" {
				return badInput(errors.New("a drain covers every VM, so --before-drain takes no VM and no --namespace"))
			}
			if f.node != "" && len(args) > 0 {
				return errVMAndNode
			}
			if f.beforeDrain != "" && !cmd.Flags().Changed("timeout") {
				f.timeout = beforeADrain
			}
			return a.runWait(cmd.Context(), c, f)
		}),
	}
	flags := cmd.Flags()
	flags.Var(filter{&f.node}, "node", "Wait only for the VMs whose home is this node")
	flags.Var(filter{&f.beforeDrain}, "before-drain", "Wait only for the VMs that are due, leaving out this node's own; on a timeout, only warn")
	flags.BoolVar(&f.strict, "strict", false, "With --before-drain, exit 1 on a timeout")
	flags.Var(timeSpan{&f.timeout}, "timeout", "Give up after this long, and exit 1; 0 looks once (with --before-drain, the default is 10m)")
	f.format.addTo(cmd)
	cmd.MarkFlagsMutuallyExclusive("node", "before-drain")
	cobra.CheckErr(errors.Join(cmd.RegisterFlagCompletionFunc("node", a.completeNodes), cmd.RegisterFlagCompletionFunc("before-drain", a.completeNodes)))
	return cmd
}

// mustNotStall reports whether a patch round is waiting, which failback's own trouble must not stop.
func (f waitFlags) mustNotStall() bool { return f.beforeDrain != "" && !f.strict }

func (a *app) runWait(ctx context.Context, c *kube.Client, f waitFlags) error {
	err := a.awaitOutlook(ctx, c, f)
	exit, _ := errors.AsType[exitError](err)
	if err != nil && f.mustNotStall() && exit.code != exitBadInput && ctx.Err() == nil {
		a.warnOf(err, "going on all the same")
		return nil
	}
	return err
}

func (a *app) awaitOutlook(ctx context.Context, c *kube.Client, f waitFlags) error {
	began, said := time.Now(), ""
	for looks := 0; ; looks++ {
		lookedAt := time.Now()
		s, err := look(ctx, c, gather.ForStatus)
		late := time.Since(began) >= f.timeout
		// Patching a control plane node takes the API server away for a while.
		passes := err != nil && looks > 0 && !late && ctx.Err() == nil
		switch {
		case passes:
			said = a.noteOnce(said, "trying again: "+text.OneLine(err))
		case err != nil:
			return err
		default:
			outlook, err := f.outlookOf(s, began)
			if err != nil {
				return err
			}
			if outlook.Settled() || late {
				return a.endWait(s, outlook, f)
			}
			said = a.noteOnce(said, "waiting: "+cmp.Or(plan.Summary(outlook.Coming), text.SomeOf(outlook.Unsettled)))
		}
		if err := rest(ctx, lookedAt); err != nil {
			return err
		}
	}
}

// rest lasts longer the longer a look has taken, so that watching a large cluster does not load it.
func rest(ctx context.Context, lookedAt time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(max(time.Second, 4*time.Since(lookedAt))):
		return nil
	}
}

func (a *app) noteOnce(last, line string) string {
	if line != last {
		a.note(line)
	}
	return line
}

func (f waitFlags) outlookOf(s *snapshot.Snapshot, began time.Time) (report.Outlook, error) {
	if err := cmp.Or(s.Problem(), s.HomesErr); err != nil {
		return report.Outlook{}, exitError{exitProblems, err}
	}
	node := cmp.Or(f.node, f.beforeDrain)
	if _, err := s.NodeNamed(node); node != "" && err != nil {
		return report.Outlook{}, badInput(err)
	}
	if f.beforeDrain != "" {
		return report.Outlook{Coming: report.TakeSurvey(s, s.TakenAt).Due(node)}, nil
	}
	places, err := s.Pick(f.namespace, f.vms)
	if err != nil {
		return report.Outlook{}, badInput(err)
	}
	awaited := report.Awaited{Node: node, Namespace: f.namespace}
	if len(f.vms) > 0 {
		awaited.VMs = places
	}
	return report.OutlookOf(s, awaited, began, s.TakenAt), nil
}

// waited is the data of a wait that has ended. Its lists are never null.
type waited struct {
	Settled bool `json:"settled"`
	report.Outlook
}

func waitedOf(o report.Outlook) waited {
	return waited{o.Settled(), report.Outlook{Coming: listOf(o.Coming), Staying: listOf(o.Staying), Unsettled: listOf(o.Unsettled)}}
}

func listOf[T any](items []T) []T { return append([]T{}, items...) }

func (a *app) endWait(s *snapshot.Snapshot, outlook report.Outlook, f waitFlags) error {
	rows := slices.Concat(outlook.Coming, outlook.Staying)
	err := render(a.out, f.format, waitedOf(outlook), func(t *table) {
		t.zone = s.Settings.TimeZone
		switch {
		case !outlook.Settled():
		case f.beforeDrain != "":
			t.line("No VM is due.")
		case len(rows) == 0:
			t.line("No VM is left to come home.")
		default:
			t.line("No VM is left to come home by itself. These stay away:")
		}
		for _, line := range outlook.Unsettled {
			t.line(line)
		}
		drawAway(t, rows, s.TakenAt)
	})
	if err != nil || outlook.Settled() {
		return cmp.Or(err, outlook.Disappointment(len(f.vms) > 0))
	}
	return fmt.Errorf("not every VM was home after %s", f.timeout)
}
