// Command lab runs the demo, or a lab for use by hand. The Makefile calls it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"vmfailback.io/failback/test/lab"
)

func main() {
	commands := map[string]func(context.Context) error{"demo": demo, "up": up, "serve": serve, "down": down, "prepare": prepare}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: lab demo|up|down|prepare")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := commands[os.Args[1]](ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func prepare(ctx context.Context) error {
	_, err := lab.Prepare(ctx, os.Stderr)
	return err
}

func start(ctx context.Context) (*lab.Lab, error) {
	tools, err := lab.Prepare(ctx, os.Stderr)
	if err != nil {
		return nil, err
	}
	return lab.Start(ctx, tools, lab.Options{})
}

func demo(ctx context.Context) error {
	l, err := start(ctx)
	if err != nil {
		return err
	}
	defer l.Stop()
	if l.RealKubeVirt() {
		fmt.Println("The control plane, cert-manager, failback and KubeVirt's controllers are real. The nodes, virt-handler and Longhorn are simulated.")
	} else {
		fmt.Println("The control plane, cert-manager and failback are real. The nodes, KubeVirt and Longhorn are simulated.")
	}
	if err := l.Story(ctx, os.Stdout); err != nil {
		return errors.Join(errors.New("the demo failed"), err)
	}
	return nil
}
