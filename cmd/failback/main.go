// Command failback brings KubeVirt VMs back to their home nodes. It is the CLI, the webhook and boot-watch.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"vmfailback.io/failback/jobs/model/text"
)

// Exit codes.
const (
	exitFailure     = 1
	exitBadInput    = 2
	exitProblems    = 3
	exitInterrupted = 130
)

// exitError carries an exit code. With no error, all has been said already.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return text.OneLine(e.err) }

func badInput(err error) error { return exitError{exitBadInput, err} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	a := &app{in: os.Stdin, out: os.Stdout, errOut: os.Stderr, interruptible: func() { beInterruptible(ctx) }}
	os.Exit(a.execute(ctx, os.Args))
}

// beInterruptible ends the process soon after the first signal, even in the middle of a read or a computation.
func beInterruptible(ctx context.Context) {
	const grace = 500 * time.Millisecond
	context.AfterFunc(ctx, func() { time.AfterFunc(grace, func() { os.Exit(exitInterrupted) }) })
}

func (a *app) execute(ctx context.Context, args []string) int {
	root := a.root()
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl failback"}
	}
	root.SetArgs(args[1:])
	root.SetOut(a.out)
	root.SetErr(a.errOut)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, known := errors.AsType[exitError](err)
	switch {
	case known:
	case a.started:
		exit = exitError{exitFailure, err}
	default: // Cobra refused the command line.
		exit = exitError{exitBadInput, fmt.Errorf("%s; see `%s --help`", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())}
	}
	if exit.err != nil {
		a.note("error: " + exit.Error())
	}
	return exit.code
}
