package main

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "Rewrite the golden files")

func invoke(t *testing.T, commandLine string) (code int, out, errOut string) {
	t.Helper()
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	site, err := os.ReadFile("testdata/site.yaml")
	require.NoError(t, err)
	var stdout, stderr strings.Builder
	code = (&app{in: strings.NewReader(string(site)), out: &stdout, errOut: &stderr, interruptible: func() {}}).execute(t.Context(), strings.Fields(commandLine))
	return code, stdout.String(), stderr.String()
}

func TestPlanOutput(t *testing.T) {
	for golden, commandLine := range map[string]string{
		"plan.txt":        "failback plan -f testdata/site.yaml",
		"plan.json":       "failback plan -f - -o json",
		"plan-cam.txt":    "failback plan cam -n apps -f - --allow-restart",
		"plan-drain.txt":  "failback plan -f - -f testdata/strategies.yaml --drain b",
		"plan-drain.json": "failback plan -f - --drain b -o json",
		"plan-night.txt":  "failback plan -f - --now 2030-01-15T23:00:00+01:00",
	} {
		code, out, errOut := invoke(t, commandLine)
		require.Zero(t, code, errOut)
		assertGolden(t, golden, out)
	}
}

func TestBadInputExitsWithTwoAndNamesTheCause(t *testing.T) {
	for commandLine, cause := range map[string]string{
		"failback stauts":                        "status",
		"failback status":                        "set KUBECONFIG",
		"failback status -o wide":                "use json or yaml",
		"failback pause -n apps":                 "--failback-namespace",
		"failback plan -f missing.yaml":          "no such file",
		"failback plan -f testdata/plan.txt":     "plan.txt: document 1",
		"failback plan -f - --now noon":          "RFC 3339",
		"failback plan -f - --assume-ready z":    `no node "z"`,
		"failback run --allow-restart":           "need VMs by name",
		"failback plan -f - -l a=(":              "--selector",
		"failback plan -f - -n apps typo":        `no VM "typo"`,
		"failback plan -f - --node z":            `no node "z"`,
		"failback plan -f - --drain z":           `no node "z"`,
		"failback plan -f - --drain b -n apps":   "covers every VM",
		"failback plan -f - --drain a --drain b": "only once",
		"failback run --ignore-window --node=":   "it is empty",
		"failback run --selector=":               "it is empty",
		"failback wait --node=":                  "it is empty",
		"failback forget":                        "or else give --all",
		"failback set-home db":                   "--nodes or --here",
		"failback set-home --here":               "--all or --selector",
		"failback boot-watch --logging-format":   "needs an argument",
	} {
		code, out, errOut := invoke(t, commandLine)
		assert.Equal(t, exitBadInput, code, commandLine)
		assert.Empty(t, out, commandLine)
		assert.Contains(t, errOut, cause)
	}
}

func TestHelpAndCompletion(t *testing.T) {
	for _, name := range strings.Fields("status plan snapshot run cancel wait forget history pause resume set-home check unstamp webhook boot-watch version") {
		_, out, _ := invoke(t, "kubectl-failback "+name+" --help")
		assert.Contains(t, out, "kubectl failback "+name)
		assert.Contains(t, out, "Examples:", name)
	}
	_, out, _ := invoke(t, "failback __complete plan -o j")
	assert.Contains(t, out, "json")
}
