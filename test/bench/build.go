package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"vmfailback.io/failback/test/lab"
)

// build is a source tree of failback, and the folder that holds its programs.
type build struct{ name, root, bin string }

// compile builds another source tree into the given folder, as the lab builds this one.
func compile(ctx context.Context, tools *lab.Tools, tree, bin string) (build, error) {
	root, err := filepath.Abs(tree)
	if err != nil {
		return build{}, err
	}
	if _, err := os.Stat(filepath.Join(root, lab.DefaultOverlay)); err != nil {
		return build{}, fmt.Errorf("%s is not a source tree of failback: %w", tree, err)
	}
	fmt.Fprintln(os.Stderr, "bench: Compiling", root)
	return build{filepath.Base(root), root, bin}, tools.Go(ctx, root, "build", "-ldflags=-s -w", "-o", bin+"/", "./cmd/...")
}

// builds returns this tree's build, and then the other one if there is one.
func (b *bench) builds() []build {
	if b.other == nil {
		return []build{b.own}
	}
	return []build{b.own, *b.other}
}

// addByBuild adds a line with this build's figure, beside the other's if there is one.
func (b *bench) addByBuild(what, unit string, figures map[build]series) {
	if b.other == nil {
		b.table.add(what, figures[b.own].in(unit), "")
		return
	}
	b.table.compare(what, unit, figures[b.own], b.other.name, figures[*b.other])
}

// use installs a build's own manifests, so that its programs get the arguments and rights that they expect.
func (c *cluster) use(ctx context.Context, next build) error {
	if c.build == next {
		return nil
	}
	c.build = next
	_, err := c.Kubectl(ctx, "apply", "-k", filepath.Join(next.root, lab.DefaultOverlay))
	return errors.Join(err, c.Set(ctx, lab.Settings{"settleTime": "0", "maxParallel": fmt.Sprint(maxParallel)}))
}
