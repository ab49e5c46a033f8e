package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/decide/report"
	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/kube/gather"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

type statusFlags struct {
	format       output
	node         string
	homes, watch bool
}

func (a *app) status() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [VM]",
		Short: "Show which VMs are away and why, or tell one VM's story",
		Example: `  failback status
  failback status db -n apps
  failback status --node node-a
  failback status --homes
  failback status --watch`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeVMs,
		Annotations:       map[string]string{takesNamespace: ""},
		RunE: a.connected(func(cmd *cobra.Command, c *kube.Client, args []string) error {
			if f.watch {
				return a.watchStatus(cmd.Context(), c, f, args)
			}
			s, err := look(cmd.Context(), c, gather.ForStatus)
			if err != nil {
				return err
			}
			return a.showStatus(s, f, args)
		}),
	}
	cmd.Flags().BoolVar(&f.homes, "homes", false, "List every VM with its home, and where that comes from")
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "Go on showing what changes")
	cmd.Flags().Var(filter{&f.node}, "node", "Only this node, and the VMs that are on it or away from it")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("node", a.completeNodes))
	f.format.addTo(cmd)
	cmd.MarkFlagsMutuallyExclusive("watch", "output")
	acceptAllNamespaces(cmd)
	return cmd
}

// statusOf returns the status of the VMs that the arguments pick.
func (a *app) statusOf(s *snapshot.Snapshot, f statusFlags, args []string) (report.Status, error) {
	namespace := a.namespaceFor(args)
	places, err := s.Pick(namespace, args)
	if err != nil {
		return report.Status{}, badInput(err)
	}
	if f.node != "" && len(args) > 0 {
		return report.Status{}, errVMAndNode
	}
	st := report.StatusOf(s, s.TakenAt)
	if f.node != "" {
		places = slices.DeleteFunc(places, func(p snapshot.Placement) bool { return p.Node != f.node && p.Home != f.node })
		st = st.OfNode(f.node)
	}
	// A node that is gone may still be a home.
	if _, err := s.NodeNamed(f.node); f.node != "" && err != nil && len(places) == 0 {
		return report.Status{}, badInput(err)
	}
	st = st.About(s, namespace, places, len(args) > 0)
	if f.homes {
		st.Homes = places
	}
	return st, nil
}

func (a *app) showStatus(s *snapshot.Snapshot, f statusFlags, args []string) error {
	st, err := a.statusOf(s, f, args)
	if err == nil {
		err = render(a.out, f.format, st, func(t *table) { f.draw(t, st, s) })
	}
	if err != nil || st.Problem == "" && s.HomesErr == nil {
		return err
	}
	return exitError{code: exitProblems}
}

func (a *app) watchStatus(ctx context.Context, c *kube.Client, f statusFlags, args []string) error {
	screen := newScreen(a.out)
	for first := true; ; first = false {
		lookedAt := time.Now()
		s, err := look(ctx, c, gather.ForStatus)
		var st report.Status
		if err == nil {
			st, err = a.statusOf(s, f, args)
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Ctrl-C is how a watch ends.
		case err != nil && first:
			return err
		case err != nil:
			screen.show([]liveLine{{text: "trying again: " + text.OneLine(err)}})
		case screen.size == nil:
			screen.show(statusLines(st, s))
		default:
			screen.show(drawn(func(t *table) { f.draw(t, st, s) }))
		}
		_ = rest(ctx, lookedAt) // The next look sees that ctx has ended.
	}
}

// drawn returns the lines of a table.
func drawn(draw func(*table)) (lines []liveLine) {
	var whole strings.Builder
	_ = render(&whole, outputTable, struct{}{}, draw) // A Builder takes everything.
	for line := range strings.Lines(whole.String()) {
		lines = append(lines, liveLine{text: strings.TrimSuffix(line, "\n")})
	}
	return lines
}

// statusLines gives each fact a line that stays the same for as long as the fact does.
func statusLines(st report.Status, s *snapshot.Snapshot) []liveLine {
	return drawn(func(t *table) {
		t.zone = s.Settings.TimeZone
		drawTroubles(t, st)
		t.line("mode is " + string(st.Mode))
		for _, node := range st.Nodes {
			t.line("node " + node.Name + ": " + cmp.Or(node.Gate.Message, "ready for VMs"))
		}
		for _, row := range st.Away {
			t.line(fmt.Sprintf("%s/%s is on %s, not on %s: %s: %s", row.Namespace, row.Name, cmp.Or(row.Node, "no node"), row.Home, row.Reason, row.Message))
		}
		t.line(fmt.Sprintf("%d away, %d with no home, %d down with their home", len(st.Away), st.NoHome, st.DownWithHome))
	})
}
