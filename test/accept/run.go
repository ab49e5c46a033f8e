package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/model/text"
)

// runLabel marks all that a run creates. Its value is the run's id.
const runLabel = "accept.vmfailback.io/run"

type run struct {
	options
	client *kube.Client
	model  *manifest
	chosen []story
	// id names the PriorityClass and the quota, and begins the name of every VM.
	id       string
	hostname string
	// cordonEvacuates says that KubeVirt takes a cordon for a drain.
	cordonEvacuates bool
	guests          []guest
	// changes is what has been done to the cluster, oldest first.
	changes []*change
}

// change is noted before it is made, since a request that fails may still have taken effect.
type change struct {
	what    string
	reverse func(context.Context) error
	undone  bool
}

func newRun(o options) *run { return &run{options: o, id: "failback-accept-" + rand.String(5)} }

func (r *run) labels() client.MatchingLabels { return client.MatchingLabels{runLabel: r.id} }

// tellAll runs the stories up to the first that fails, cleans up, and returns the exit code.
func (r *run) tellAll(ctx context.Context) (code int) {
	err := r.setUp(ctx)
	if err != nil {
		note("accept: %v", err)
	}
	for _, s := range r.chosen {
		if err != nil || ctx.Err() != nil {
			fmt.Printf("%-9s  NOT RUN\n", s.name)
			continue
		}
		err = r.tell(ctx, s)
	}
	note("Cleaning up.")
	left := r.undoSince(ctx, 0)
	switch {
	case left != nil:
		fmt.Printf("Left behind, for you to undo:\n%v\n", left)
		return exitFailed
	case ctx.Err() != nil:
		code = exitInterrupted
	case err != nil:
		code = exitFailed
	}
	fmt.Println("Nothing is left behind.")
	return code
}

func (r *run) tell(ctx context.Context, s story) error {
	note("Story %s:", s.name)
	began, before := time.Now(), len(r.changes)
	homeAfter, err := r.play(ctx, s)
	took := time.Since(began).Round(time.Second)
	switch {
	case err == nil:
		fmt.Printf("%-9s  PASS     %6s  %d VMs were home %s after the node was back, with no restart\n", s.name, took, copies, homeAfter.Round(time.Second))
		return r.undoSince(ctx, before)
	case ctx.Err() != nil:
		fmt.Printf("%-9s  STOPPED  %6s\n", s.name, took)
	default:
		fmt.Printf("%-9s  FAIL     %6s  %s\n", s.name, took, text.OneLine(err))
	}
	return err
}

func (r *run) willUndo(what string, reverse func(context.Context) error) *change {
	c := &change{what: what, reverse: reverse}
	r.changes = append(r.changes, c)
	return c
}

// undo carries on after Ctrl-C.
func (c *change) undo(ctx context.Context) error {
	if c.undone {
		return nil
	}
	if err := c.reverse(context.WithoutCancel(ctx)); err != nil {
		return fmt.Errorf("%s: %w", c.what, err)
	}
	c.undone = true
	return nil
}

func (r *run) undoSince(ctx context.Context, first int) (left error) {
	for _, c := range slices.Backward(r.changes[first:]) {
		left = errors.Join(left, c.undo(ctx))
	}
	return left
}

// create makes an object that the clean-up deletes. Ctrl-C lets the request finish, or it could land after the clean-up.
func (r *run) create(ctx context.Context, kind string, object client.Object) error {
	what := kind + " " + object.GetName()
	object.SetLabels(r.labels())
	r.willUndo(what, func(ctx context.Context) error {
		return r.until(ctx, what+" is deleted", func(ctx context.Context) error { return r.gone(ctx, object) })
	})
	if err := r.client.Create(context.WithoutCancel(ctx), object); err != nil {
		return fmt.Errorf("creating %s: %w", what, err)
	}
	return ctx.Err()
}

// gone deletes an object if it is this run's, and returns nil once there is none.
func (r *run) gone(ctx context.Context, object client.Object) error {
	object.SetLabels(nil)
	err := r.client.Get(ctx, client.ObjectKeyFromObject(object), object)
	if err != nil || object.GetLabels()[runLabel] != r.id {
		return client.IgnoreNotFound(err)
	}
	err = r.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	return client.IgnoreNotFound(cmp.Or(err, errors.New("it is still there")))
}

// hopeless ends a wait at once.
type hopeless struct{ error }

// until waits for check to return nil. Any other answer says why not yet: a node that is off may take the API server with it.
func (r *run) until(ctx context.Context, what string, check func(context.Context) error) error {
	const shortestRest, remindEvery = 500 * time.Millisecond, 30 * time.Second
	note("  waiting until %s", what)
	began, remindedAt := time.Now(), time.Now()
	for {
		lookedAt := time.Now()
		err := check(ctx)
		_, givenUp := errors.AsType[hopeless](err)
		switch {
		case err == nil, givenUp:
			return err
		case time.Since(began) >= r.timeout:
			return fmt.Errorf("waited %s until %s: %w", time.Since(began).Round(time.Second), what, err)
		case time.Since(remindedAt) >= remindEvery:
			note("    %s", text.OneLine(err))
			remindedAt = time.Now()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(shortestRest, min(4*time.Since(lookedAt), remindEvery))):
		}
	}
}
