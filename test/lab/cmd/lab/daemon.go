package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"vmfailback.io/failback/test/lab"
)

// files are how the three commands find the one lab that is up. The server holds the lock for as
// long as it lives, so a stale process ID is never signalled.
type files struct{ lock, pid, ready, log string }

func findFiles() (files, error) {
	cache, err := lab.CacheDir()
	in := func(name string) string { return filepath.Join(cache, "up."+name) }
	return files{in("lock"), in("pid"), in("env"), in("log")}, err
}

func (f files) running() bool {
	unlock, err := lab.Lock(f.lock, false)
	if err == nil {
		unlock()
	}
	return errors.Is(err, syscall.EWOULDBLOCK)
}

func up(ctx context.Context) error {
	f, err := findFiles()
	if err != nil {
		return err
	}
	exited := make(chan error, 1)
	if !f.running() {
		if err := errors.Join(os.RemoveAll(f.ready), prepare(ctx), launch(f, exited)); err != nil {
			return err
		}
	}
	var env []byte
	err = lab.Until(ctx, "the lab is up", func() (bool, error) {
		env, _ = os.ReadFile(f.ready)
		return len(env) > 0 || len(exited) > 0, nil
	})
	if err != nil || len(env) == 0 {
		return errors.Join(err, fmt.Errorf("it did not come up; see %s", f.log))
	}
	_, err = os.Stdout.Write(env)
	return err
}

func launch(f files, exited chan<- error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.Create(f.log)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "lab: Starting three nodes, and installing failback")
	cmd := exec.Command(self, "serve")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { exited <- cmd.Wait() }()
	return log.Close()
}

func serve(ctx context.Context) error {
	f, err := findFiles()
	if err != nil {
		return err
	}
	unlock, err := lab.Lock(f.lock, false)
	if err != nil {
		return fmt.Errorf("another lab is up: %w", err)
	}
	defer unlock()
	if err := os.WriteFile(f.pid, []byte(strconv.Itoa(os.Getpid())), 0o600); err != nil {
		return err
	}
	l, err := start(ctx)
	if err != nil {
		return err
	}
	defer l.Stop()
	if err := l.AddNodes(ctx, lab.Workers("a", "b", "c")...); err != nil {
		return err
	}
	if err := errors.Join(l.InstallLonghorn(ctx), l.Install(ctx, lab.DefaultOverlay), l.Set(ctx, lab.Quick)); err != nil {
		return err
	}
	if _, err := l.Tick(ctx); err != nil {
		return err
	}
	env := fmt.Sprintf("export KUBECONFIG=%s\nexport PATH=\"%s:%s:$PATH\"\n", l.Kubeconfig, l.Bin, l.Kubernetes)
	if err := os.WriteFile(f.ready, []byte(env), 0o600); err != nil {
		return err
	}
	<-ctx.Done()
	return os.Remove(f.ready)
}

func down(ctx context.Context) error {
	f, err := findFiles()
	if err != nil || !f.running() {
		return err
	}
	text, err := os.ReadFile(f.pid)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return err
	}
	return lab.Until(ctx, "the lab is down", func() (bool, error) { return !f.running(), nil })
}
