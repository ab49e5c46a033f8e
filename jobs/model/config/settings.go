// Package config reads the settings in ConfigMap failback-config.
package config

import (
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/types"
)

// Event is a way of coming back that makes a return pending.
type Event string

// The events.
const (
	Boot     Event = "boot"
	Ready    Event = "ready"
	Uncordon Event = "uncordon"
	Periodic Event = "periodic"
)

// Method says how a VM may be moved.
type Method string

// The methods. Never is valid only as an annotation.
const (
	Never            Method = "never"
	Migrate          Method = "migrate"
	MigrateOrRestart Method = "migrate-or-restart"
)

// Mode says whether failback acts.
type Mode string

// The modes.
const (
	Active Mode = "active"
	Report Mode = "report"
	Paused Mode = "paused"
)

// Keys that other packages refer to.
const (
	KeyEvents = "kubernetes.vmi.deschedule.events"
	KeyMode   = "mode"
	KeyPolicy = "policy.yaml"
)

// Backoff holds the three terms of the per-VM cooldown.
type Backoff struct {
	Base, Max, Window time.Duration
}

// Settings is failback-config, parsed. docs/settings.md describes each field.
type Settings struct {
	Events         []Event
	Schedule       Cron
	TimeZone       *time.Location
	Window         Window
	WindowDuration time.Duration
	Namespaces     Scope
	Method         Method
	Mode           Mode
	// Pause is the note beside mode, if there is one.
	Pause        Pause
	SettleTime   time.Duration
	PollInterval time.Duration
	ReadyTimeout time.Duration
	RetryFor     time.Duration
	MaxParallel  int
	MoveTimeout  time.Duration
	// MoveTimeoutSet says that the operator chose it, so that it caps the whole of every move.
	MoveTimeoutSet          bool
	BetterHomeWait          time.Duration
	ReadyDaemonSets         []types.NamespacedName
	SchedulerScoresAllNodes bool
	Backoff                 Backoff
	AllowDegradedVolumes    bool
	IncludePods             bool
	RememberHomes           bool
	MakeRoom                bool
	// FlapLimit returns within FlapWindow hold a node for as long again. A limit of 0 holds none.
	FlapLimit  int
	FlapWindow time.Duration
	// Policy is nil unless the operator brought their own.
	Policy *Policy
}

// Defaults returns the settings of an empty ConfigMap.
func Defaults() Settings {
	return Settings{
		Schedule:       Cron{Text: "* * * * *", schedule: cron.Every(time.Minute)},
		TimeZone:       time.UTC,
		Method:         Migrate,
		Mode:           Active,
		SettleTime:     2 * time.Minute,
		PollInterval:   15 * time.Second,
		ReadyTimeout:   30 * time.Minute,
		RetryFor:       24 * time.Hour,
		MaxParallel:    2,
		MoveTimeout:    15 * time.Minute,
		BetterHomeWait: time.Hour,
		MakeRoom:       true,
		FlapLimit:      3,
		FlapWindow:     time.Hour,
		Backoff:        Backoff{Base: 15 * time.Minute, Max: 6 * time.Hour, Window: 48 * time.Hour},
	}
}

// On reports whether the event is switched on.
func (s Settings) On(event Event) bool { return slices.Contains(s.Events, event) }

// NextTick returns when boot-watch is due after t.
func (s Settings) NextTick(t time.Time) time.Time { return s.Schedule.schedule.Next(t.In(s.TimeZone)) }
