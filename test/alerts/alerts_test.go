// Package alerts runs the alerting rules in promtool, on the series in cases.yaml.
package alerts

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/test/lab"
)

const (
	rulesPath = "../../kustomize/components/monitoring/alerts.yaml"
	docsPath  = "../../docs/monitoring.md"
	casesPath = "cases.yaml"
)

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return text
}

// ruleFile returns the PrometheusRule's spec, which is what the operator hands to Prometheus.
func ruleFile(t *testing.T) []byte {
	t.Helper()
	var rule struct{ Spec json.RawMessage }
	require.NoError(t, yaml.Unmarshal(read(t, rulesPath), &rule))
	return rule.Spec
}

func alertNames(t *testing.T) (names []string) {
	t.Helper()
	var file struct {
		Groups []struct{ Rules []struct{ Alert string } }
	}
	require.NoError(t, json.Unmarshal(ruleFile(t), &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			names = append(names, rule.Alert)
		}
	}
	require.NotEmpty(t, names)
	return names
}

func TestAlertsFireAsTheCasesSay(t *testing.T) {
	programs, err := lab.Prometheus(t.Context(), os.Stderr)
	promtool := filepath.Join(programs, "promtool")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), ruleFile(t), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, casesPath), read(t, casesPath), 0o600))

	out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(dir, casesPath)).CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestEveryAlertIsSeenFiringAndSilent(t *testing.T) {
	var cases struct {
		Tests []struct {
			Checks []struct {
				Alert    string            `json:"alertname"`
				Expected []json.RawMessage `json:"exp_alerts"`
			} `json:"alert_rule_test"`
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, casesPath), &cases))
	var firing, silent []string
	for _, test := range cases.Tests {
		for _, check := range test.Checks {
			if len(check.Expected) > 0 {
				firing = append(firing, check.Alert)
			} else {
				silent = append(silent, check.Alert)
			}
		}
	}
	assert.Subset(t, firing, alertNames(t), "an alert has no case in which it fires")
	assert.Subset(t, silent, alertNames(t), "an alert has no case in which it is silent")
	assert.Subset(t, alertNames(t), silent, "a case expects silence of an alert that does not exist")
}

func TestTheDocsListEveryAlert(t *testing.T) {
	for _, name := range alertNames(t) {
		assert.Contains(t, string(read(t, docsPath)), "| `"+name+"` |")
	}
}
