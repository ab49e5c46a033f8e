// Command bench measures failback beside its peers in the lab. docs/performance.md has the method. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"vmfailback.io/failback/test/lab"
)

// bench holds what the rows share.
type bench struct {
	tools *lab.Tools
	// own is this tree's build, and other the one beside it, or nil.
	own    build
	other  *build
	stock  string
	rounds int
	table  table
	// clusters are kept for the next row: the largest takes minutes to fill.
	clusters map[size]*cluster
}

type row struct {
	name string
	run  func(*bench, context.Context) error
}

var rows = []row{
	{"admission", (*bench).admission}, {"wake", (*bench).wake}, {"outcome", (*bench).outcome}, {"home", (*bench).home}, {"job", (*bench).job},
	{"large", (*bench).large}, {"memory", (*bench).memory}, {"allpods", (*bench).allPods}, {"idle", (*bench).idle}, {"load", (*bench).load},
	{"homes", (*bench).homes}, {"round", (*bench).round},
}

func main() {
	var known []string
	for _, r := range rows {
		known = append(known, r.name)
	}
	picked := flag.String("rows", "", "Rows to run, of "+strings.Join(known, ",")+" (default: all)")
	rounds := flag.Int("rounds", 5, "How often each measurement is repeated")
	beside := flag.String("beside", "", "Another source tree of failback, whose build the rows admission, home, homes and memory measure too")
	peer := flag.String("serve-fixed-patch", "", "Be the peer webhook at this address, with the certificate in the folder given as the argument")
	flag.Parse()
	wanted := strings.FieldsFunc(*picked, func(r rune) bool { return r == ',' })
	if *rounds < 1 || slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(known, name) }) {
		flag.Usage()
		os.Exit(2)
	}
	var err error
	if *peer != "" {
		err = serveFixedPatch(*peer, flag.Arg(0))
	} else {
		err = run(wanted, *rounds, *beside)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(wanted []string, rounds int, otherTree string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	tools, err := lab.Prepare(ctx, os.Stderr)
	if err != nil {
		return err
	}
	b := &bench{tools: tools, stock: filepath.Join(tools.Cache, "stock-descheduler"), rounds: rounds, clusters: map[size]*cluster{}}
	b.own = build{name: "this tree", root: tools.Root, bin: tools.Bin}
	defer b.keepOnly()
	if otherTree != "" {
		bin, err := os.MkdirTemp("", "failback-bench-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(bin) }()
		if err := b.compileBoth(ctx, otherTree, bin); err != nil {
			return err
		}
	}
	if err := tools.Go(ctx, tools.Root, "build", "-ldflags=-s -w", "-o", b.stock, "sigs.k8s.io/descheduler/cmd/descheduler"); err != nil {
		return err
	}
	defer func() {
		fmt.Printf("\n%d cores, %s/%s, %s. Each figure is a median, with the least and the most in brackets.\n\n%s", runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), b.table)
	}()
	for _, r := range rows {
		if len(wanted) == 0 || slices.Contains(wanted, r.name) {
			fmt.Fprintln(os.Stderr, "bench: Row", r.name)
			if err := r.run(b, ctx); err != nil {
				return fmt.Errorf("row %s: %w", r.name, err)
			}
		}
	}
	return nil
}
