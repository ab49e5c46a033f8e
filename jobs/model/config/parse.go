package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"

	"vmfailback.io/failback/jobs/model/names"
)

// Limits on a value's size, far above real use, so that nonsense is refused quickly.
const (
	maxValueBytes  = 64 << 10
	maxPolicyBytes = 256 << 10
	maxParallel    = 100
	maxFlapLimit   = 20
)

// Problem is one bad setting.
type Problem struct {
	Key, Value, Cause string
	// Example is a right value for the key. It is empty if the key itself is wrong.
	Example string
}

func (p Problem) Error() string {
	text := fmt.Sprintf("%.80s: %.80q: %s", p.Key, p.Value, p.Cause)
	if p.Example != "" {
		text += fmt.Sprintf(" (a right value: %q)", p.Example)
	}
	return strings.ReplaceAll(text, "\n", " ")
}

// Problems is every bad setting of a ConfigMap. It prints on one line.
type Problems []Problem

func (ps Problems) Error() string {
	const most = 10
	var parts []string
	for _, p := range ps[:min(len(ps), most)] {
		parts = append(parts, p.Error())
	}
	if len(ps) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(ps)-most))
	}
	return "bad setting in " + names.Config + ": " + strings.Join(parts, "; ")
}

// key is one setting: how to read it, and a right value to show when that fails.
type key struct {
	example string
	read    func(text string) error
}

func into[T any](field *T, example string, parse func(string) (T, error)) key {
	return key{example: example, read: func(text string) error {
		value, err := parse(text)
		if err == nil {
			*field = value
		}
		return err
	}}
}

func keysOf(s *Settings) map[string]key {
	return map[string]key{
		KeyEvents:                 into(&s.Events, "boot,ready", parseEvents),
		"schedule":                into(&s.Schedule, "*/5 * * * *", parseCron),
		"timeZone":                into(&s.TimeZone, "Europe/Berlin", parseZone),
		"window":                  into(&s.Window, "22:00-06:00", parseWindow),
		"windowDuration":          into(&s.WindowDuration, "6h", durationOf(time.Minute)),
		"namespaces":              into(&s.Namespaces, "apps,edge", parseScope),
		"method":                  into(&s.Method, string(Migrate), oneOf(Migrate, MigrateOrRestart)),
		KeyMode:                   into(&s.Mode, string(Active), oneOf(Active, Report, Paused)),
		"settleTime":              into(&s.SettleTime, "2m", durationOf(0)),
		"pollInterval":            into(&s.PollInterval, "15s", durationOf(100*time.Millisecond)),
		"readyTimeout":            into(&s.ReadyTimeout, "30m", durationOf(0)),
		"retryFor":                into(&s.RetryFor, "24h", durationOf(time.Second)),
		"maxParallel":             into(&s.MaxParallel, "2", wholeNumber(1, maxParallel)),
		"moveTimeout":             into(&s.MoveTimeout, "15m", durationOf(time.Second)),
		"migrationCooldown":       into(&s.Backoff.Base, "15m", durationOf(time.Second)),
		"maxMigrationCooldown":    into(&s.Backoff.Max, "6h", durationOf(time.Second)),
		"migrationHistoryWindow":  into(&s.Backoff.Window, "48h", durationOf(time.Second)),
		"allowDegradedVolumes":    into(&s.AllowDegradedVolumes, "false", parseBool),
		"betterHomeWait":          into(&s.BetterHomeWait, "1h", durationOf(0)),
		"readyDaemonSets":         into(&s.ReadyDaemonSets, "rook-ceph/csi-rbdplugin", parseObjectNames),
		"schedulerScoresAllNodes": into(&s.SchedulerScoresAllNodes, "true", parseBool),
		"rememberHomes":           into(&s.RememberHomes, "true", parseBool),
		"makeRoom":                into(&s.MakeRoom, "false", parseBool),
		"flapLimit":               into(&s.FlapLimit, "3", wholeNumber(0, maxFlapLimit)),
		"flapWindow":              into(&s.FlapWindow, "1h", durationOf(0)),
		"includePods":             into(&s.IncludePods, "true", parseBool),
		KeyPolicy:                 into(&s.Policy, "{apiVersion: descheduler/v1alpha2, kind: DeschedulerPolicy, profiles: [...]}", ParsePolicy),
	}
}

// Parse reads the ConfigMap. A blank value means the default. The error, if any, is Problems;
// the settings then hold the default for each bad key, and must not be used to move a VM.
func Parse(cm *corev1.ConfigMap) (Settings, error) {
	s := Defaults()
	keys := keysOf(&s)
	var problems Problems
	for _, name := range slices.Sorted(maps.Keys(cm.Data)) {
		raw := cm.Data[name]
		k, known := keys[name]
		if !known {
			problems = append(problems, Problem{Key: name, Value: raw, Cause: unknownKey(name, keys)})
		} else if err := k.set(name, raw); err != nil {
			problems = append(problems, Problem{Key: name, Value: raw, Cause: err.Error(), Example: k.example})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cm.BinaryData)) {
		problems = append(problems, Problem{Key: name, Cause: "is under binaryData; save it as UTF-8 text, under data"})
	}
	s.Pause = pauseOf(cm)
	s.MoveTimeoutSet = strings.Trim(cm.Data["moveTimeout"], " \t\r\n\ufeff") != ""
	if len(problems) == 0 {
		problems = s.contradictions()
	}
	if len(problems) > 0 {
		return s, problems
	}
	return s, nil
}

func (k key) set(name, raw string) error {
	limit, text := maxValueBytes, strings.TrimPrefix(raw, "\ufeff")
	if name == KeyPolicy {
		limit = maxPolicyBytes
	}
	if len(raw) > limit {
		return fmt.Errorf("is longer than %d KiB", limit>>10)
	}
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return nil
	}
	if name == KeyPolicy {
		return k.read(text) // Trimming would shift the first line's indentation.
	}
	return k.read(trimmed)
}

func (s Settings) contradictions() Problems {
	var problems Problems
	if s.Window.hours != nil && s.WindowDuration != 0 {
		problems = append(problems, Problem{Key: "windowDuration", Value: s.WindowDuration.String(), Cause: "must be removed, since window says when it closes"})
	}
	if s.Window.Text != "" && s.Window.hours == nil && s.WindowDuration == 0 {
		problems = append(problems, Problem{Key: "windowDuration", Cause: "must be set with window", Example: "6h"})
	}
	if s.Window.Text == "" && s.WindowDuration != 0 {
		problems = append(problems, Problem{Key: "window", Cause: "must be set with windowDuration", Example: "0 22 * * *"})
	}
	if s.Backoff.Max < s.Backoff.Base {
		problems = append(problems, Problem{
			Key: "maxMigrationCooldown", Value: s.Backoff.Max.String(),
			Cause: "is shorter than migrationCooldown, and is 6h unless you set it", Example: s.Backoff.Base.String(),
		})
	}
	return problems
}

func unknownKey(name string, keys map[string]key) string {
	const longestKey = 64
	typed := strings.ToLower(name[:min(len(name), longestKey)])
	distance := func(known string) int {
		lower := strings.ToLower(known)
		if len(typed) >= 4 && strings.HasSuffix(lower, "."+typed) {
			return 0
		}
		return levenshtein.ComputeDistance(typed, lower)
	}
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(keys)), func(a, b string) int { return distance(a) - distance(b) })
	return fmt.Sprintf("unknown key; the nearest is %q (a right value: %q)", nearest, keys[nearest].example)
}
