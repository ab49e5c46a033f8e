package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	virtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"vmfailback.io/failback/jobs/kube"
	"vmfailback.io/failback/jobs/state"
)

// startGrace is how long a move may be stored with no sign of it in the cluster.
const startGrace = 5 * time.Second

// ending is how a move ended. A nil ending means that it goes on.
type ending struct {
	result  state.Result
	message string
}

var arrived = &ending{result: state.Succeeded}

func failed(message string) *ending { return &ending{state.Failed, message} }

// followAll looks at every move in flight, whichever run began it.
func (m *mover) followAll(ctx context.Context) error {
	for _, move := range slices.Clone(m.s.State.InFlight) {
		follow := m.followRestart
		if move.Method == state.Migrate {
			follow = m.followMigration
		}
		end, err := follow(ctx, move)
		if err == nil && end != nil {
			err = m.end(ctx, move, *end)
		}
		if err != nil {
			return fmt.Errorf("following the move of %s/%s: %w", move.Namespace, move.Name, err)
		}
	}
	for name := range m.strays {
		migration := &virtv1.VirtualMachineInstanceMigration{}
		err := m.client.Get(ctx, name, migration)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		// One that is stuck must not hold its slot for ever.
		if err != nil || migration.IsFinal() || time.Since(migration.CreationTimestamp.Time) > 2*m.s.Settings.MoveTimeout {
			m.strays.Delete(name)
		}
	}
	return nil
}

// untouched judges a move of which the cluster shows no sign.
func (m *mover) untouched(move state.Move) *ending {
	switch err := m.startErrs[move.ID]; {
	case errors.Is(err, ErrRefused):
		return failed(kube.OneLine(err))
	case errors.Is(err, ErrLimit):
		m.attempts[move.UID] = mostAttempts
		return &ending{state.NotStarted, kube.OneLine(err)}
	case time.Since(move.StartedAt).Abs() < startGrace:
		return nil
	case err != nil && m.attempts[move.UID] >= mostAttempts:
		return failed("it could not be started: " + kube.OneLine(err))
	case err != nil:
		return &ending{state.NotStarted, kube.OneLine(err)}
	}
	return &ending{state.NotStarted, "an earlier run stopped before it began this move"}
}

func (m *mover) late(move state.Move) bool {
	return time.Since(move.StartedAt) > m.s.Settings.MoveTimeout
}

func (m *mover) end(ctx context.Context, move state.Move, end ending) error {
	outcome := state.Outcome{Trip: move.Trip, Result: end.result, Message: end.message}
	if err := m.update(ctx, func(st *state.State) { st.End(m.run, move, outcome, time.Now()) }); err != nil {
		return err
	}
	m.stale = true
	m.log.Info("A move has ended", append(tripFields(move.Trip), "result", end.result, "detail", end.message)...)
	vm := move.Namespace + "/" + move.Name
	switch end.result {
	case state.Succeeded:
		m.moved++
		m.proven.Insert(move.To)
		m.tell(ctx, move, kube.Event{Reason: "MovedHome", Message: fmt.Sprintf("%s is home on %s (%s from %s).", vm, move.To, move.Method, move.From)})
	case state.Failed:
		m.failures = append(m.failures, fmt.Errorf("%s: %s", vm, end.message))
		m.stopped.Insert(move.To)
		m.plannedAt = time.Time{} // The rest of the plan counted on this move.
		m.tell(ctx, move, kube.Event{Warning: true, Reason: "MoveFailed", Message: fmt.Sprintf("%s did not get home to %s (%s): %s.", vm, move.To, move.Method, end.message)})
	default:
	}
	return nil
}
