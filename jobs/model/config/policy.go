package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"vmfailback.io/failback/jobs/model/limits"
	"vmfailback.io/failback/jobs/model/names"
)

// BuiltinPolicy is the DeschedulerPolicy that the Job runs unless policy.yaml is set. The planner makes
// its own judgement of local storage, so that the evictor's filter never disagrees with the plan.
const BuiltinPolicy = `apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: failback
  pluginConfig:
  - name: DefaultEvictor
    args:
      podProtections:
        defaultDisabled: [PodsWithLocalStorage]
  - name: KubevirtFailback
    args: {}
  plugins:
    deschedule:
      enabled: [KubevirtFailback]
`

// Policy is an operator's own DeschedulerPolicy.
type Policy struct {
	Text string
	// StockStrategies are the enabled strategies that are not failback's.
	StockStrategies []string
	// FailsBack says that KubevirtFailback is enabled.
	FailsBack bool
}

// ParsePolicy checks a policy's outline. Plugin arguments are the descheduler's to judge.
func ParsePolicy(text string) (*Policy, error) {
	type pluginSet struct{ Enabled []string }
	var outline struct {
		metav1.TypeMeta `json:",inline"`
		Profiles        []struct {
			Plugins struct{ Deschedule, Balance pluginSet }
		}
	}
	if err := limits.CheckAliases([]byte(text)); err != nil {
		return nil, err
	}
	if err := yaml.Unmarshal([]byte(text), &outline); err != nil {
		return nil, fmt.Errorf("is not valid YAML for a policy: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	if outline.APIVersion != "descheduler/v1alpha2" || outline.Kind != "DeschedulerPolicy" {
		return nil, errors.New("must have apiVersion descheduler/v1alpha2 and kind DeschedulerPolicy")
	}
	var enabled []string
	for _, profile := range outline.Profiles {
		enabled = slices.Concat(enabled, profile.Plugins.Deschedule.Enabled, profile.Plugins.Balance.Enabled)
	}
	if len(enabled) == 0 {
		return nil, errors.New("enables no strategy under profiles[].plugins")
	}
	failsBack := slices.Contains(enabled, names.PluginFailback)
	stock := slices.DeleteFunc(enabled, func(name string) bool { return name == names.PluginFailback })
	slices.Sort(stock)
	return &Policy{Text: text, StockStrategies: slices.Compact(stock), FailsBack: failsBack}, nil
}
