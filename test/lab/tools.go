package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// The Kubernetes versions: conda-forge's build, and the one in test/tools/go.mod.
const (
	condaKubernetes = "1.34.3"
	builtKubernetes = "1.36.3"
)

// Tools says where the lab's programs are.
type Tools struct {
	// Root is the source tree, and Cache the folder outside it that holds the rest.
	Root, Cache string
	// Kubernetes holds the control plane and kubectl, Helpers etcd and cert-manager, and Bin failback's two programs.
	Kubernetes, Helpers, Bin string
	// KubeVirt holds the real virt-controller and virt-api. It is empty if the stand-in plays them.
	KubeVirt string
	progress io.Writer
}

// CacheDir is $FAILBACK_LAB_CACHE, or failback-lab in the user's cache folder.
func CacheDir() (string, error) {
	if dir := os.Getenv("FAILBACK_LAB_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "failback-lab"), err
}

// Prepare fetches or builds what is not cached yet, and compiles failback. It must be called within the source tree.
func Prepare(ctx context.Context, progress io.Writer) (*Tools, error) {
	kubeVirt, err := findKubeVirt()
	if err != nil {
		return nil, err
	}
	t := &Tools{KubeVirt: kubeVirt, progress: progress}
	if t.Root, err = t.goOutput(ctx, ".", "list", "-m", "-f", "{{.Dir}}"); err != nil {
		return nil, err
	}
	if t.Cache, err = CacheDir(); err != nil {
		return nil, err
	}
	unlock, err := Lock(filepath.Join(t.Cache, "tools.lock"), true)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := errors.Join(t.kubernetes(ctx), t.helpers(ctx)); err != nil {
		return nil, err
	}
	t.Bin = filepath.Join(t.Cache, "failback-"+digest([]byte(t.Root)))
	t.say("Compiling failback (a few minutes the first time)")
	return t, t.Go(ctx, t.Root, "build", "-ldflags=-s -w", "-o", t.Bin+"/", "./cmd/failback", "./cmd/descheduler")
}

// Lock takes a file lock, which ends with the process at the latest.
func Lock(path string, wait bool) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	how := syscall.LOCK_EX
	if !wait {
		how |= syscall.LOCK_NB
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data))[:12] }

func (t *Tools) say(text string) { _, _ = fmt.Fprintln(t.progress, "lab: "+text) }

// once fills a folder unless an earlier run got to the end of that.
func once(dir string, fill func() error) error {
	done := filepath.Join(dir, ".done")
	if _, err := os.Stat(done); err == nil {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := fill(); err != nil {
		return err
	}
	return os.WriteFile(done, nil, 0o600)
}

func (t *Tools) kubernetes(ctx context.Context) error {
	if _, err := exec.LookPath("micromamba"); err == nil && os.Getenv("FAILBACK_LAB_FROM_SOURCE") == "" {
		prefix := filepath.Join(t.Cache, "conda-"+condaKubernetes)
		t.Kubernetes = filepath.Join(prefix, "bin")
		err := once(prefix, func() error {
			t.say("Installing Kubernetes " + condaKubernetes + " from conda-forge")
			return t.run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge",
				"kubernetes-server="+condaKubernetes, "kubernetes-client="+condaKubernetes))
		})
		if err == nil {
			return nil
		}
		t.say("That failed, so it is built instead: " + err.Error())
	}
	t.Kubernetes = filepath.Join(t.Cache, "kubernetes-"+builtKubernetes)
	return once(t.Kubernetes, func() error {
		for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"} {
			t.say("Building " + program + " " + builtKubernetes + " (all four take about ten minutes on two cores)")
			err := t.Go(ctx, t.module(), "build", "-ldflags=-s -w -X k8s.io/component-base/version.gitVersion=v"+builtKubernetes,
				"-o", t.Kubernetes+"/", "k8s.io/kubernetes/cmd/"+program)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *Tools) module() string { return filepath.Join(t.Root, "test", "tools") }

// helpers are always built: conda-forge's etcd is too old for streamed lists.
func (t *Tools) helpers(ctx context.Context) error {
	var sources []byte
	for _, name := range []string{"go.sum", "etcd/main.go", "certmanager/main.go"} {
		text, err := os.ReadFile(filepath.Join(t.module(), name))
		if err != nil {
			return err
		}
		sources = append(sources, text...)
	}
	t.Helpers = filepath.Join(t.Cache, "helpers-"+digest(sources))
	return once(t.Helpers, func() error {
		t.say("Building etcd and cert-manager (about four minutes on two cores)")
		if err := t.Go(ctx, t.module(), "build", "-ldflags=-s -w", "-o", t.Helpers+"/", "./etcd", "./certmanager"); err != nil {
			return err
		}
		source, err := t.goOutput(ctx, t.module(), "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager")
		if err != nil {
			return err
		}
		return os.CopyFS(filepath.Join(t.Helpers, "crds"), os.DirFS(filepath.Join(source, "deploy", "crds")))
	})
}

// Go runs the go command with the flags that the Makefile uses, so that all builds share one cache.
func (t *Tools) Go(ctx context.Context, dir string, args ...string) error {
	return t.run(goCommand(ctx, dir, args...))
}

func goCommand(ctx context.Context, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false -trimpath")
	return cmd
}

func (t *Tools) goOutput(ctx context.Context, dir string, args ...string) (string, error) {
	var out strings.Builder
	cmd := goCommand(ctx, dir, args...)
	cmd.Stdout = &out
	err := t.run(cmd)
	return strings.TrimSpace(out.String()), err
}

func (t *Tools) run(cmd *exec.Cmd) error {
	if cmd.Stderr = t.progress; cmd.Stdout == nil {
		cmd.Stdout = t.progress
	}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(cmd.Args[:2], " "), err)
	}
	return nil
}
