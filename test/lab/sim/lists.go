package sim

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// lists spares the API server most of the simulation's reads, which would otherwise take half of a test's processor time.
// It keeps each resource's list until a watch shows a change, or the simulation has itself written to that resource.
type lists struct {
	mu sync.Mutex
	// kept is by resource. An entry is nil while its list is being read.
	kept map[string]client.ObjectList
}

func (l *lists) drop(resources ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, resource := range resources {
		delete(l.kept, resource)
	}
}

func (l *lists) dropAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.kept)
}

// read fills a list with a copy that the caller may change. Only one pass reads at a time.
func (l *lists) read(ctx context.Context, reader client.Reader, resource string, into client.ObjectList) error {
	l.mu.Lock()
	kept := l.kept[resource]
	l.kept[resource] = kept
	l.mu.Unlock()
	if kept != nil {
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(kept.DeepCopyObject()).Elem())
		return nil
	}
	err := reader.List(ctx, into)
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, unchanged := l.kept[resource]; unchanged && err == nil {
		l.kept[resource] = into.DeepCopyObject().(client.ObjectList)
	}
	return err
}

// writeNoter tells the lists of each write at once, since a watch would be too late for the next pass.
type writeNoter struct {
	http.RoundTripper
	lists *lists
}

func (w writeNoter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		defer w.lists.drop(strings.Split(request.URL.Path, "/")...) // One of the parts is the resource.
	}
	return w.RoundTripper.RoundTrip(request)
}
