package simulator

import (
	"errors"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// perform is the API server's side of an action.
func (s *simulation) perform(p *process, next action.Action) error {
	switch a := next.(type) {
	case action.ReadState:
		p.seen.State = s.stored
	case action.ReadBasics:
		read := s.basics
		if len(s.stored.Watched())+len(s.stored.Parked.Families) > 0 {
			read = s.whole
		}
		p.seen.Cluster, p.seen.State = read(), s.stored
	case action.ReadCluster, action.Recheck:
		p.seen.Cluster, p.seen.State = s.whole(), s.stored
	case action.ReadMoves:
		p.seen.Moves, p.seen.State = s.whole(), s.stored
	case action.AskFilters:
		p.seen.Pod, p.seen.Allowed = nil, true
		if i := s.instanceWith(a.Pod.Name); i != nil {
			p.seen.Pod = i.pod
		}
	case action.AskWebhook:
		p.seen.Steers = s.webhook.downSince.IsZero()
	case action.Save:
		return s.save(p, a.State)
	case action.StartJob:
		s.startJob(a.Trigger)
	case action.DeleteJob:
		s.deleteJob(a.UID)
	case action.Migrate:
		return s.createMigration(p, a)
	case action.Evict:
		return s.evict(p, a)
	case action.Restart:
		return s.restart(p, a.Move)
	case action.Cancel:
		s.cancel(a.UID)
	case action.Emit:
		for _, event := range a.Events {
			s.tally[event.Reason]++
			s.logf("event %s: %s", event.Reason, event.Message)
		}
	}
	return nil
}

func (c *cluster) instanceWith(pod string) *instance {
	for i := range c.instances() {
		if i.pod.Name == pod && i.node != nil {
			return i
		}
	}
	return nil
}

func (s *simulation) save(p *process, changed *state.State) error {
	if changed.Origin.ResourceVersion != s.stored.Origin.ResourceVersion {
		s.tally["conflict"]++
		return apierrors.NewConflict(corev1.Resource("configmaps"), names.State, errors.New("it has been changed"))
	}
	s.checkSave(changed)
	s.judge.observedAt = changed.ObservedAt
	s.store(changed.Clone())
	p.seen.State = s.stored
	return nil
}

func (s *simulation) store(st *state.State) {
	st.Origin = st.Origin.DeepCopy()
	st.Origin.ResourceVersion = s.name("")
	if s.random.IntN(50) == 0 { // Compressing on every write would take most of a simulation's time.
		st = s.throughTheCodec(st)
	}
	if !reflect.DeepEqual(st.Brakes, s.stored.Brakes) || len(st.InFlight) != len(s.stored.InFlight) {
		s.changes++
	}
	s.stored = st
}

func (s *simulation) throughTheCodec(st *state.State) *state.State {
	cm := st.Origin.DeepCopy()
	encodeErr := st.Encode(cm)
	decoded, err := state.Decode(cm)
	if err := errors.Join(encodeErr, err); err != nil {
		s.fail("the state does not survive its codec: %v", err)
		return st
	}
	return decoded
}

func (s *simulation) createMigration(p *process, a action.Migrate) error {
	var subject *instance
	for i := range s.instances() {
		if i.vmi.Name == a.Move.Name && i.node != nil {
			subject = i
		}
	}
	if subject == nil || s.migrating(subject) {
		return apierrors.NewBadRequest("the VMI is not running, or has a migration in flight")
	}
	s.checkMove(p, subject, a.Move, s.node(a.Hostname))
	s.migrate(subject, s.node(a.Hostname), a.Move.ID, labels.Set{names.ManagedBy: names.ManagedByUs})
	return nil
}

func (s *simulation) evict(p *process, a action.Evict) error {
	subject := s.instanceWith(a.Pod.Name)
	switch {
	case subject == nil:
		return apierrors.NewNotFound(corev1.Resource("pods"), a.Pod.Name)
	case s.evictionsRefused:
		s.tally["429"]++
		return apierrors.NewTooManyRequests("kubevirt failed getting the vmi", 0)
	}
	if subject.guest.onRequest {
		s.fail("%s evicted %s, which nothing will start again", p.name, a.Move.Name)
	}
	s.stopForRestart(p, subject, a.Move)
	return nil
}

func (s *simulation) restart(p *process, move state.Move) error {
	for i := range s.instances() {
		if i.vmi.Name == move.Name && i.node != nil && !i.guest.stopped && !i.guest.startRequested {
			s.tally["restart by request"]++
			i.guest.startRequested = true
			s.stopForRestart(p, i, move)
			return nil
		}
	}
	return apierrors.NewConflict(corev1.Resource("virtualmachine"), move.Name, errors.New("the VM is not running, or is restarting"))
}

func (s *simulation) stopForRestart(p *process, i *instance, move state.Move) {
	s.checkMove(p, i, move, s.node(move.To))
	s.shutDown(i)
	if g := i.guest; s.guestsCrash && g.manual {
		g.crashesAfter = pick(s.random, g.bootTime/2, g.bootTime+15*time.Second)
	} else if s.guestsCrash {
		g.crashesAfter = g.bootTime / 2
	}
	s.checkRestart(p, i, move)
}

func (s *simulation) cancel(uid types.UID) {
	for _, m := range s.migrations {
		if m.object.UID == uid && m.abortsAt.IsZero() {
			s.tally["cancel"]++
			s.checkCancel(m)
			m.object.DeletionTimestamp, m.abortsAt = new(metav1.NewTime(s.now)), s.now.Add(pick(s.random, time.Second, time.Minute))
		}
	}
}
