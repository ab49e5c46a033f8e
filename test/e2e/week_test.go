package e2e

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/test/fixture"
	"vmfailback.io/failback/test/lab"
	"vmfailback.io/failback/test/lab/sim"
)

// release makes a git repository of the product with the tag v1, and unpacks its CLI from `make dist` into programs.
func (s *site) release(programs string) (url string) {
	repository := s.t.TempDir()
	for _, dir := range []string{"cmd", "jobs", "webhook", "manifests", "kustomize"} {
		s.must(os.CopyFS(filepath.Join(repository, dir), os.DirFS(filepath.Join(s.Root, dir))))
	}
	for _, file := range []string{"go.mod", "go.sum", "Makefile"} {
		s.must(os.WriteFile(filepath.Join(repository, file), []byte(s.read(file)), 0o600))
	}
	s.shell(repository, programs, "git init -q && git add manifests kustomize && git -c user.name=lab -c user.email=lab@localhost commit -qm v1 && git tag v1")
	for _, command := range [][]string{
		{"make", "dist", "VERSION=v1", "ARCHES=", "CLI_PLATFORMS=" + runtime.GOOS + "-" + runtime.GOARCH, "KUBECTL=" + filepath.Join(s.Kubernetes, "kubectl")},
		{"tar", "-xzf", "dist/failback_v1_" + runtime.GOOS + "_" + runtime.GOARCH + ".tar.gz", "-C", programs},
	} {
		cmd := exec.CommandContext(s.ctx, command[0], command[1:]...)
		cmd.Dir = repository
		out, err := cmd.CombinedOutput()
		require.NoError(s.t, err, string(out))
	}
	return "file://" + repository
}

// The steps are the page's own. The test only shortens the waits, and stands in for ssh.
func TestTheFirstWeek(t *testing.T) {
	s := emptySite(t, lab.Options{})
	s.Failback.Namespace = "platform"
	s.kubectl("label", "namespace", fixture.Namespace, names.Enabled+"-")
	s.must(s.AddNodes(s.ctx, lab.Workers("a", "b", "c")...))
	s.onlyOn("a", func() { s.must(s.Create(s.ctx, plain("db"), plain("web"))) })

	home, programs := t.TempDir(), t.TempDir()
	fill := strings.NewReplacer("REPOSITORY", s.release(programs), "VERSION", "v1", "node-a", "a", "node-b", "b", "node-c", "c").Replace
	write := func(path, text string, mode fs.FileMode) {
		s.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(fill(text)), mode)))
	}
	write(filepath.Join(home, "failback", "kustomization.yaml"), s.block("docs/first-week.md", "# failback/kustomization.yaml"), 0o600)
	write(filepath.Join(home, "patch-nodes"), s.block("docs/patching.md", "#!/bin/sh"), 0o600)
	write(filepath.Join(programs, "ssh"), sshThatReboots, 0o700)
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(s.read("docs/first-week.md"), -1)
	next := func() string {
		t.Helper()
		require.NotEmpty(t, steps)
		defer func() { steps = steps[1:] }()
		return s.shell(home, programs, fill(steps[0][1]))
	}

	next()
	s.must(s.Set(s.ctx, lab.Quick))
	stopTicking := s.TickOften(s.ctx)
	t.Cleanup(stopTicking)
	assert.Regexp(t, `settings +warning +mode is report`, next())
	s.untilRecorded(2)
	assert.Regexp(t, `db +a +a +memory`, next())

	assert.Regexp(t, `db +migrate`, next())
	next()
	s.untilWhy("db", "ReportOnly")
	assert.Regexp(t, `(?s)ReportOnly.*db .* migrate`, next())
	assert.Zero(t, s.on("a"), "report mode moves nothing")

	assert.Regexp(t, `db +a +drained`, next())
	assert.Equal(t, 2, s.on("a"))

	boots := s.kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.bootID}")
	next()
	for boot := range strings.FieldsSeq(boots) {
		assert.NotContains(t, s.kubectl("get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.bootID}"), boot)
	}
	assert.Equal(t, 2, s.on("a"))

	s.theComponentsWorkByURL(fill)
	next()
	stopTicking()
	assert.Empty(t, steps)
	assert.FileExists(t, filepath.Join(home, "homes.json"))
	assert.NotRegexp(t, "failback|platform", s.kubectl("get", "ns,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name"))
	assert.NotRegexp(t, "vmfailback.io|"+names.Evict, s.kubectl("get", "vm,vmi,vmim", "-A", "-o", "jsonpath={..annotations}{..labels}"))
	assert.Equal(t, 2, s.on("a"))
}

const sshThatReboots = "#!/bin/sh\nkubectl annotate --overwrite node \"$1\" " + sim.Reboot + "=$$\n"

func (s *site) theComponentsWorkByURL(fill func(string) string) {
	dir := s.t.TempDir()
	overlay := s.block("docs/first-week.md", "# failback/kustomization.yaml") + s.block("docs/install.md", "components:")
	s.must(os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(fill(overlay)), 0o600))
	rendered := s.kubectl("kustomize", dir)
	assert.Contains(s.t, rendered, "kind: PrometheusRule")
	assert.Contains(s.t, rendered, "--self-heal")
	assert.NotContains(s.t, rendered, names.DefaultNamespace)
}
