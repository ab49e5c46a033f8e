package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/kube/dump"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

type planFlags struct {
	requestFlags
	files, assumeReady []string
	recursive, strict  bool
	now, drain         string
	format             output
}

func (a *app) plan() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan [VM...]",
		Short: "Show what `failback run`, or a drain, would do, and change nothing",
		Example: `  failback plan
  failback plan cam -n apps --allow-restart
  failback plan --drain node-a --strict
  failback plan --assume-ready node-a    # as if node-a were back
  failback snapshot > site.yaml && failback plan -f site.yaml --now 2030-01-31T22:00:00Z`,
		RunE: func(cmd *cobra.Command, args []string) error { return a.runPlan(cmd.Context(), f, args) },
	}
	a.addRequestFlags(cmd, &f.requestFlags)
	cmd.Flags().StringArrayVarP(&f.files, "filename", "f", nil, "Plan from these snapshots, kubectl outputs or folders of them, not the cluster; - is stdin")
	cmd.Flags().BoolVarP(&f.recursive, "recursive", "R", false, "Also read the folders within a folder")
	cmd.Flags().StringVar(&f.now, "now", "", "Plan as of this RFC 3339 time (default: when the snapshot was taken)")
	cmd.Flags().StringSliceVar(&f.assumeReady, "assume-ready", nil, "Treat these nodes as back, with every gate open")
	cmd.Flags().Var(filter{&f.drain}, "drain", "Show what draining this node would do to each VM on it")
	cmd.Flags().BoolVar(&f.strict, "strict", false, "With --drain, exit 1 unless every VM would migrate, in any order, and no VM is due")
	cobra.CheckErr(errors.Join(cmd.RegisterFlagCompletionFunc("assume-ready", a.completeNodes), cmd.RegisterFlagCompletionFunc("drain", a.completeNodes)))
	f.format.addTo(cmd)
	return cmd
}

func (a *app) runPlan(ctx context.Context, f planFlags, args []string) error {
	picksVMs := len(args) > 0 || f.Selector != "" || f.Node != "" || a.overrides.Context.Namespace != ""
	if f.drain != "" && picksVMs {
		return badInput(errors.New("a drain covers every VM on its node, so --drain takes no VM, --namespace, --selector or --node"))
	}
	if f.strict && f.drain == "" {
		return badInput(errors.New("--strict judges a drain, so it needs --drain NODE"))
	}
	var now time.Time
	if f.now != "" {
		var err error
		if now, err = time.Parse(time.RFC3339, f.now); err != nil {
			return badInput(fmt.Errorf("--now %q is not an RFC 3339 time; write one like 2030-01-31T22:00:00Z", f.now))
		}
	}
	s, err := a.loadForPlan(ctx, f, args)
	if err != nil {
		return err
	}
	request, err := a.request(s, f.requestFlags, args)
	if err != nil {
		return err
	}
	for _, node := range append([]string{f.drain}, f.assumeReady...) {
		if _, err := s.NodeNamed(node); node != "" && err != nil {
			return badInput(err)
		}
	}
	now = cmp.Or(now, s.TakenAt, time.Now())
	a.warnOfTheSettings(s, request)
	p := plan.Make(s, now, plan.Options{AssumeReady: f.assumeReady, Request: request})
	if f.drain == "" {
		return render(a.out, f.format, p, func(t *table) { drawPlan(t, p, s, request) })
	}
	p.Drain, p.Warnings = report.Forecast(s, now, f.drain, f.assumeReady)
	err = render(a.out, f.format, p, func(t *table) { drawDrain(t, p, f.drain) })
	if err == nil && f.strict && !report.IsSafe(p) {
		return errors.New("the drain of " + f.drain + " is not sure to end with every VM migrated, or VMs are still due")
	}
	return err
}

func (a *app) loadForPlan(ctx context.Context, f planFlags, args []string) (*snapshot.Snapshot, error) {
	if len(f.files) > 0 {
		return a.readFiles(f)
	}
	c, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	read := gather.Narrow
	if f.drain != "" {
		read = gather.ForForecast
	} else if len(args) > 0 {
		read = gather.ForStatus
	}
	s, err := look(ctx, c, read)
	if err == nil && s.Problem() != nil {
		err = exitError{exitProblems, s.Problem()}
	}
	return s, err
}

func (a *app) readFiles(f planFlags) (*snapshot.Snapshot, error) {
	// Without a limit, the garbage of parsing would double what a large file takes.
	const usualLimit = 500 << 20
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(usualLimit)
	}
	s, warnings, err := dump.ReadFiles(f.files, f.recursive, a.in)
	if err != nil {
		return nil, badInput(err)
	}
	for _, warning := range warnings {
		a.note("warning: " + warning)
	}
	if s.Problem() != nil {
		return nil, badInput(s.Problem())
	}
	return returns.CaughtUp(s), nil
}

func (a *app) warnOfTheSettings(s *snapshot.Snapshot, request state.Request) {
	if s.Settings.Mode != config.Active {
		a.note(fmt.Sprintf("warning: mode is %s, so a run would make none of these moves", s.Settings.Mode))
	}
	if problem := report.HomesProblem(s); problem != "" {
		a.note("warning: " + problem)
	}
	if s.Settings.Policy != nil && request.IsZero() {
		a.note("warning: policy.yaml is set; this plan knows nothing of its filters and strategies")
	}
}

func drawDrain(t *table, p plan.Plan, node string) {
	var notes []string
	if len(p.Drain) == 0 {
		t.line("No VM runs on " + node + ".")
	} else {
		t.row("NAMESPACE", "NAME", "OUTCOME", "TO", "MESSAGE")
	}
	for _, vm := range p.Drain {
		t.row(vm.Namespace, vm.Name, string(vm.Outcome), vm.To, vm.Message)
		if vm.Remedy != "" {
			notes = append(notes, vm.Namespace+"/"+vm.Name+": "+vm.Remedy)
		}
	}
	for _, warning := range p.Warnings {
		notes = append(notes, "warning: "+warning)
	}
	if len(notes) > 0 {
		t.line("")
	}
	for _, note := range notes {
		t.line(note)
	}
}

func drawPlan(t *table, p plan.Plan, s *snapshot.Snapshot, request state.Request) {
	t.zone = s.Settings.TimeZone
	if len(p.Moves)+len(p.Skips) == 0 && !request.IsZero() {
		t.line("No VM in scope is both away from home and covered by: " + request.String())
		return
	}
	if len(p.Moves)+len(p.Skips) == 0 {
		t.line(nobodyAway(s))
		return
	}
	t.row("NAMESPACE", "NAME", "NODE", "HOME", "ACTION", "REASON", "MESSAGE")
	for _, m := range p.Moves {
		home, note := m.To, ""
		if m.MakesRoomFor != "" {
			home, note = m.Workload.Ranking[0].Node.Name, "it steps aside to "+m.To+", to make room for "+m.MakesRoomFor
		}
		t.row(m.Namespace, m.Name, m.From, home, string(m.Method), "", note)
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

// drawRemedies prints each different remedy once, and only the first few of one reason.
func drawRemedies(t *table, skips []plan.Skip) {
	const mostOfAReason = 3
	remedies := map[plan.Reason][]string{}
	for _, skip := range skips {
		if known := remedies[skip.Reason]; len(known) <= mostOfAReason && !slices.Contains(known, skip.Remedy) {
			remedies[skip.Reason] = append(known, skip.Remedy)
		}
	}
	if len(skips) > 0 {
		t.line("")
	}
	for _, reason := range plan.Reasons() {
		for i, remedy := range remedies[reason] {
			if i == mostOfAReason {
				remedy = "`failback status VM -n NAMESPACE` has the remedy for each of the others."
			}
			t.line(string(reason) + ": " + remedy)
		}
	}
}
