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

// compileBoth builds this tree and the other into one folder. This one is linked again because resident
// memory counts a program's own pages, and that count depends on where and when its file was written.
func (b *bench) compileBoth(ctx context.Context, otherTree, dir string) error {
	root, err := filepath.Abs(otherTree)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(root, lab.DefaultOverlay)); err != nil {
		return fmt.Errorf("%s is not a source tree of failback: %w", otherTree, err)
	}
	b.own.bin = filepath.Join(dir, "own")
	b.other = &build{name: filepath.Base(root), root: root, bin: filepath.Join(dir, "other")}
	for _, build := range b.builds() {
		fmt.Fprintln(os.Stderr, "bench: Compiling", build.root)
		if err := b.tools.Go(ctx, build.root, "build", "-ldflags=-s -w", "-o", build.bin+"/", "./cmd/..."); err != nil {
			return err
		}
	}
	return nil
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
