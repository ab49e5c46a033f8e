package sim

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"vmfailback.io/failback/jobs/model/objects"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// Journal is what has been asked of guests.
type Journal struct {
	// Evictions and Migrations list the VMI of each request, even if KubeVirt then refused it.
	Evictions, Migrations []string
	// Restarts lists the VM of each request to the restart subresource that KubeVirt accepted.
	Restarts []string
	// MostMigrations is the largest number of VMIs that had an unfinished migration at once.
	MostMigrations int
}

// Journal returns what has been asked of guests since ClearJournal.
func (s *Sim) Journal() Journal {
	s.shared.Lock()
	defer s.shared.Unlock()
	j := s.journal
	j.Evictions, j.Migrations, j.Restarts = slices.Clone(j.Evictions), slices.Clone(j.Migrations), slices.Clone(j.Restarts)
	return j
}

// ClearJournal starts the journal afresh.
func (s *Sim) ClearJournal() { s.note(func(j *Journal) { *j = Journal{} }) }

func (s *Sim) note(write func(*Journal)) {
	s.shared.Lock()
	defer s.shared.Unlock()
	write(&s.journal)
}

// JournalHooks serves the webhooks that keep the journal, whichever virt-api runs. They change nothing.
func (s *Sim) JournalHooks() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/eviction", observer(s.noteEviction))
	mux.Handle("/migration", observer(s.noteMigration))
	mux.Handle("/restart", observer(s.noteRestart))
	return mux
}

func observer(note func(context.Context, admission.Request) error) http.Handler {
	return hook(func(ctx context.Context, r admission.Request) admission.Response {
		if ptr.Deref(r.DryRun, false) {
			return admission.Allowed("")
		}
		if err := note(ctx, r); err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
		return admission.Allowed("")
	})
}

func hook(handle admission.HandlerFunc) http.Handler { return &admission.Webhook{Handler: handle} }

// evictedLauncher returns the pod that an eviction names, or nil if that is no live launcher.
func evictedLauncher(ctx context.Context, reader client.Reader, r admission.Request) *corev1.Pod {
	pod := &corev1.Pod{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Name}, pod)
	if err != nil || !snapshot.IsLauncher(pod) || objects.PodEnded(pod) {
		return nil
	}
	return pod
}

func (s *Sim) noteEviction(ctx context.Context, r admission.Request) error {
	if pod := evictedLauncher(ctx, s.client, r); pod != nil {
		s.note(func(j *Journal) { j.Evictions = append(j.Evictions, pod.Annotations[virtv1.DomainAnnotation]) })
	}
	return nil
}

func (s *Sim) noteMigration(ctx context.Context, r admission.Request) error {
	asked, others := &migration{}, &virtv1.VirtualMachineInstanceMigrationList{}
	if err := json.Unmarshal(r.Object.Raw, asked); err != nil {
		return err
	}
	if err := s.client.List(ctx, others); err != nil {
		return err
	}
	migrating := sets.New(client.ObjectKey{Namespace: r.Namespace, Name: asked.Spec.VMIName})
	for _, other := range others.Items {
		if !other.IsFinal() {
			migrating.Insert(client.ObjectKey{Namespace: other.Namespace, Name: other.Spec.VMIName})
		}
	}
	s.note(func(j *Journal) {
		j.Migrations, j.MostMigrations = append(j.Migrations, asked.Spec.VMIName), max(j.MostMigrations, len(migrating))
	})
	return nil
}

func (s *Sim) noteRestart(_ context.Context, r admission.Request) error {
	s.note(func(j *Journal) { j.Restarts = append(j.Restarts, r.Name) })
	return nil
}
