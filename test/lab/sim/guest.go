package sim

import (
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// Annotations on a VMI, or on the template that it is made from. Each is a duration, such as 5s.
const (
	// BootTime is how long the guest is Running but not Ready.
	BootTime = "lab.vmfailback.io/boot-time"
	// MigrationTime is how long a migration copies memory.
	MigrationTime = "lab.vmfailback.io/migration-time"
	// PostCopyAfter is when a migration turns to post-copy, which nothing can cancel. Without it, none does.
	PostCopyAfter = "lab.vmfailback.io/post-copy-after"
	// ShutdownTime is how long the guest takes to shut down. One that outlasts its grace period is killed.
	ShutdownTime = "lab.vmfailback.io/shutdown-time"
	// CrashAfter is how long the guest runs before it fails.
	CrashAfter = "lab.vmfailback.io/crash-after"
	// LingerTime is how long a migration's source pod runs on after the guest has left it.
	LingerTime = "lab.vmfailback.io/linger-time"
	// UnreadyTime is how long the guest is not Ready after a migration.
	UnreadyTime = "lab.vmfailback.io/unready-time"
)

// A real source pod lingers for ten seconds, and a real guest is not Ready for one.
const (
	defaultMigrationTime = 300 * time.Millisecond
	defaultLingerTime    = 1500 * time.Millisecond
	defaultUnreadyTime   = 200 * time.Millisecond
)

// timing is how slow a guest is.
type timing struct{ boot, migration, postCopyAfter, shutdown, crashAfter, linger, unready time.Duration }

func timingOf(vmi *instance) (timing, error) {
	t := timing{migration: defaultMigrationTime, linger: defaultLingerTime, unready: defaultUnreadyTime, postCopyAfter: math.MaxInt64, crashAfter: math.MaxInt64}
	for key, field := range map[string]*time.Duration{
		BootTime: &t.boot, MigrationTime: &t.migration, PostCopyAfter: &t.postCopyAfter, ShutdownTime: &t.shutdown,
		CrashAfter: &t.crashAfter, LingerTime: &t.linger, UnreadyTime: &t.unready,
	} {
		text, given := vmi.Annotations[key]
		if !given {
			continue
		}
		duration, err := time.ParseDuration(text)
		if err != nil || duration < 0 {
			return timing{}, fmt.Errorf("annotation %s: %q is not a duration such as 5s", key, text)
		}
		*field = duration
	}
	return t, nil
}

// guest holds the times that a VMI's status rounds to seconds, or lacks.
type guest struct {
	startedAt, stoppingSince time.Time
	// copyingSince is when the latest migration began to copy, and arrivedAt when the latest one succeeded.
	copyingSince, arrivedAt time.Time
}

func gracePeriod(vmi *instance) time.Duration {
	return time.Duration(ptr.Deref(vmi.Spec.TerminationGracePeriodSeconds, virtv1.DefaultGracePeriodSeconds)) * time.Second
}

// guestReady plays the launcher's readiness probe, and its readiness gate for a paused guest.
func (s *Sim) guestReady(vmi *instance) bool {
	t, err := timingOf(vmi)
	if err != nil || holds(vmi, virtv1.VirtualMachineInstancePaused) {
		return false
	}
	g := s.guests[vmi.UID]
	if g != nil && time.Since(g.arrivedAt) < t.unready {
		return false
	}
	return t.boot == 0 || g != nil && time.Since(g.startedAt) >= t.boot
}

func hostsGuest(pod *corev1.Pod, vmi *instance) bool {
	return vmi.IsRunning() && pod.Spec.NodeName == vmi.Status.NodeName
}

// launcherExits says whether a launcher's process ends now. One that is being deleted first waits for its guest.
func (s *Sim) launcherExits(pod *corev1.Pod, vmi *instance) bool {
	if hostsGuest(pod, vmi) {
		return false
	}
	state := vmi.Status.MigrationState
	tookPart := state != nil && (state.SourcePod == pod.Name || state.TargetPod == pod.Name)
	return pod.DeletionTimestamp != nil || vmi.IsFinal() || tookPart && state.Completed && !s.lingers(pod, vmi)
}

// lingers says whether a pod is the source of a migration that has only just succeeded.
func (s *Sim) lingers(pod *corev1.Pod, vmi *instance) bool {
	t, err := timingOf(vmi)
	g := s.guests[vmi.UID]
	return err == nil && g != nil && vmi.Status.MigrationState.SourcePod == pod.Name && time.Since(g.arrivedAt) < t.linger
}
