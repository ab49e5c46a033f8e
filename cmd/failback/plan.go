package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
)

type planFlags struct {
	file, now   string
	assumeReady []string
	format      output
}

func (a *app) plan() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what `failback run` would do, and change nothing",
		Example: `  failback plan
  failback plan --assume-ready node-a    # as if node-a were back
  failback snapshot > site.yaml && failback plan -f site.yaml --now 2030-01-31T22:00:00Z`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{takesNamespace: ""},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.runPlan(cmd.Context(), f, cmd.Flags().Changed("filename"))
		},
	}
	cmd.Flags().StringVarP(&f.file, "filename", "f", "", "Plan from this snapshot or kubectl output, not the cluster; - is stdin")
	cmd.Flags().StringVar(&f.now, "now", "", "Plan as of this RFC 3339 time (default: when the snapshot was taken)")
	cmd.Flags().StringSliceVar(&f.assumeReady, "assume-ready", nil, "Treat these nodes as back, with every gate open")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("assume-ready", a.completeNodes))
	f.format.addTo(cmd)
	acceptAllNamespaces(cmd)
	return cmd
}

func (a *app) runPlan(ctx context.Context, f planFlags, fromFile bool) error {
	var now time.Time
	if f.now != "" {
		var err error
		if now, err = time.Parse(time.RFC3339, f.now); err != nil {
			return badInput(fmt.Errorf("--now %q is not an RFC 3339 time; write one like 2030-01-31T22:00:00Z", f.now))
		}
	}
	load, code := a.gatherForPlan, exitProblems
	if fromFile {
		load, code = func(context.Context) (*snapshot.Snapshot, error) { return a.readFile(f.file) }, exitBadInput
	}
	s, err := load(ctx)
	if err != nil {
		return err
	}
	if err := s.Problem(); err != nil {
		return exitError{code, err}
	}
	for _, node := range f.assumeReady {
		if _, err := s.NodeNamed(node); err != nil {
			return badInput(fmt.Errorf("--assume-ready: %w", err))
		}
	}
	now = cmp.Or(now, s.TakenAt, time.Now())
	returns.CatchUp(s, cmp.Or(s.TakenAt, s.State.ObservedAt))
	if s.Settings.Mode != config.Active {
		a.note(fmt.Sprintf("warning: mode is %s, so a run would make none of these moves", s.Settings.Mode))
	}
	if problem := report.HomesProblem(s); problem != "" {
		a.note("warning: " + problem)
	}
	if s.Settings.Policy != nil {
		a.note("warning: policy.yaml is set; this plan knows nothing of its filters and strategies")
	}
	p := plan.Make(s, now, plan.Options{AssumeReady: f.assumeReady})
	p.Moves = slices.DeleteFunc(p.Moves, func(m plan.Move) bool { return !a.shows(m.Namespace) })
	p.Skips = slices.DeleteFunc(p.Skips, func(s plan.Skip) bool { return !a.shows(s.Namespace) })
	return render(a.out, f.format, p, func(t *table) { drawPlan(t, p, s) })
}

func (a *app) gatherForPlan(ctx context.Context) (*snapshot.Snapshot, error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	return gather.Narrow(ctx, c)
}

func (a *app) readFile(path string) (*snapshot.Snapshot, error) {
	in, name := a.in, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, badInput(err)
		}
		defer func() { _ = file.Close() }()
		if info, err := file.Stat(); err == nil && info.Size() > dump.MaxFileBytes {
			return nil, badInput(fmt.Errorf("%s: %w", path, dump.ErrTooLarge))
		}
		in, name = file, path
	}
	s, warnings, err := dump.Read(in)
	if err != nil {
		return nil, badInput(fmt.Errorf("%s: %w", name, err))
	}
	for _, warning := range warnings {
		a.note("warning: " + warning)
	}
	return s, nil
}

func drawPlan(t *table, p plan.Plan, s *snapshot.Snapshot) {
	if len(p.Moves)+len(p.Skips) == 0 {
		t.line(nobodyAway(s))
		return
	}
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "ACTION", "REASON", "MESSAGE")
	for _, m := range p.Moves {
		t.row(m.Namespace, m.Name, m.From, m.To, string(m.Method), "", "")
	}
	for _, skip := range p.Skips {
		t.row(skip.Namespace, skip.Name, skip.Node, skip.Home, "skip", string(skip.Reason), skip.Message)
	}
	drawRemedies(t, p.Skips)
}

func nobodyAway(s *snapshot.Snapshot) string {
	if len(s.Settings.Namespaces) == 0 && len(s.Scope()) == 0 {
		return "No namespace is in scope. Label one with vmfailback.io/enabled=true."
	}
	return "No VM is away from home."
}

func drawRemedies(t *table, skips []plan.Skip) {
	for i, reason := range slices.DeleteFunc(plan.Reasons(), func(r plan.Reason) bool {
		return !slices.ContainsFunc(skips, func(s plan.Skip) bool { return s.Reason == r })
	}) {
		if i == 0 {
			t.line("")
		}
		t.line(fmt.Sprintf("%s: %s", reason, reason.Remedy()))
	}
}

func (a *app) snapshot() *cobra.Command {
	format := outputYAML
	cmd := &cobra.Command{
		Use:     "snapshot",
		Short:   "Write what `failback plan -f` needs, with no cloud-init data or environment values",
		Example: "  failback snapshot > site.yaml",
		Args:    cobra.NoArgs,
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, _ []string) error {
			s, err := gather.Whole(cmd.Context(), c)
			if err != nil {
				return err
			}
			if problem := s.Problem(); problem != nil {
				a.note("warning: " + problem.Error())
			}
			if format == outputJSON {
				return dump.WriteJSON(a.out, s)
			}
			return dump.WriteYAML(a.out, s)
		}),
	}
	format.addTo(cmd)
	return cmd
}
