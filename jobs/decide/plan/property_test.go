package plan_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"

	"vmfailback.io/failback/jobs/decide/plan"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
	"vmfailback.io/failback/test/fixture"
)

// TestMain seeds rapid. Flags on the command line still win.
func TestMain(m *testing.M) {
	if flag.Set("rapid.seed", "1") != nil || flag.Set("rapid.checks", "300") != nil || flag.Set("rapid.nofailfile", "true") != nil {
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// model is a generated cluster, in terms simple enough to judge a plan by without the planner's code.
type model struct {
	Nodes    []modelNode
	Guests   []modelGuest
	Restarts bool
}

type modelNode struct {
	GiB     int
	Trouble string
}

type modelGuest struct {
	Kind, Method string
	Node, GiB    int
	Weights      []int32
	Bridged      bool
	Manual       bool
	Priority     int32
	// Leaving says that a migration names the guest's node as its source, though it has not started.
	Leaving bool
	// Avoids is the guest that it may not share a node with, if there is one of that number.
	Avoids int
}

func drawModel(t *rapid.T) model {
	m := model{Restarts: rapid.Bool().Draw(t, "restarts")}
	m.Nodes = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) modelNode {
		return modelNode{rapid.IntRange(2, 12).Draw(t, "GiB"), rapid.SampledFrom([]string{"", "", "", "", "down", "cordoned", "tainted"}).Draw(t, "trouble")}
	}), 2, 5).Draw(t, "nodes")
	m.Guests = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) modelGuest {
		return modelGuest{
			Kind:    rapid.SampledFrom([]string{names.KindVM, names.KindVMIRS, names.KindVMI}).Draw(t, "kind"),
			Method:  rapid.SampledFrom([]string{"", "migrate-or-restart", "migrate", "never"}).Draw(t, "method"),
			Node:    rapid.IntRange(0, len(m.Nodes)-1).Draw(t, "node"),
			GiB:     rapid.IntRange(1, 4).Draw(t, "GiB"),
			Weights: rapid.SliceOfN(rapid.SampledFrom([]int32{0, 100, 50, 90, 10}), len(m.Nodes), len(m.Nodes)).Draw(t, "weights"),
			Bridged: rapid.Bool().Draw(t, "bridged"), Manual: rapid.Bool().Draw(t, "manual"),
			Priority: rapid.Int32Range(0, 2).Draw(t, "priority"), Avoids: rapid.IntRange(0, 20).Draw(t, "avoids"),
			Leaving: rapid.Bool().Draw(t, "leaving"),
		}
	}), 1, 10).Draw(t, "guests")
	return m
}

func (m model) objects() []metav1.Object {
	settings := fixture.Config("betterHomeWait", "0") // The model has no clock.
	if m.Restarts {
		settings.Data["method"] = "migrate-or-restart"
	}
	objects := []metav1.Object{fixture.InScope(fixture.Namespace), settings}
	for i, n := range m.Nodes {
		node := fixture.Node(fmt.Sprint(i), fixture.Yesterday)
		node.Status.Allocatable[corev1.ResourceMemory] = *resource.NewQuantity(int64(n.GiB)<<30, resource.BinarySI)
		switch node.Spec.Unschedulable = n.Trouble == "cordoned"; n.Trouble {
		case "down":
			node.Status.Conditions[0].Status = corev1.ConditionUnknown
		case "tainted":
			node.Spec.Taints = []corev1.Taint{{Key: "repair", Effect: corev1.TaintEffectNoSchedule}}
		}
		objects = append(objects, node)
	}
	for i, g := range m.Guests {
		objects = append(objects, g.running(i).Objects()...)
	}
	return objects
}

func (g modelGuest) running(i int) fixture.Running {
	guest := fixture.VM(fmt.Sprint(i)).Home()
	affinity := guest.Template.Spec.Affinity
	guest.Kind, affinity.PodAntiAffinity = g.Kind, fixture.Avoid(fmt.Sprint(g.Avoids), hostname)
	for node, weight := range g.Weights {
		if terms := &affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution; weight > 0 {
			*terms = append(*terms, fixture.Weigh(fmt.Sprint(node), weight))
		}
	}
	if g.Bridged {
		guest.Bridged()
	}
	if g.Manual {
		guest.RunStrategy(virtv1.RunStrategyManual)
	}
	if g.Method != "" {
		guest.Annotate(names.Method, g.Method)
	}
	r := guest.Away(fmt.Sprint(g.Node))
	if g.Leaving {
		r.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourceNode: r.Pod.Spec.NodeName}
	}
	r.Pod.Spec.Priority, r.Pod.Spec.InitContainers = &g.Priority, nil
	r.Pod.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = *resource.NewQuantity(int64(g.GiB)<<30, resource.BinarySI)
	return r
}

func planOf(objects []metav1.Object) plan.Plan {
	s := snapshot.NewComplete(names.DefaultNamespace)
	s.Add(objects...)
	return plan.Make(s, fixture.Noon, plan.Options{})
}

// number reads the index that a generated name starts with.
func number(name string) int { return int(name[0] - '0') }

// checkMoves is rapid.Check for a property that holds trivially if nothing moves. The property
// returns the moves that it judged, and a fair share of the cases must have had some.
func checkMoves(t *testing.T, property func(*rapid.T) []plan.Move) {
	t.Helper()
	cases, withMoves := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		cases++
		if moves := property(t); len(moves) > 0 {
			withMoves++
		}
	})
	require.GreaterOrEqual(t, withMoves, cases/20, "too few of %d cases had a move to judge", cases)
}

func (m model) consentsToRestart(g modelGuest) bool {
	return g.Method == "migrate-or-restart" || g.Method == "" && m.Restarts
}

func (g modelGuest) comesBack() bool {
	return g.Kind == names.KindVMIRS || g.Kind == names.KindVM && (!g.Manual || g.Method == "migrate-or-restart")
}

// mustMove reports whether a guest has a better home beyond doubt, whatever the order of the given moves.
func (m model) mustMove(i int, moves []plan.Move) bool {
	g := m.Guests[i]
	free := g.Method != "never" && !g.Leaving && m.Nodes[g.Node].Trouble != "down"
	hasMethod := !g.Bridged || m.consentsToRestart(g) && g.comesBack()
	if !free || !hasMethod {
		return false
	}
	for node, weight := range g.Weights {
		sureToLand := !g.Bridged || g.clearlyPrefers(node)
		if weight > g.Weights[g.Node] && sureToLand && m.surelyTakes(node, i, moves) {
			return true
		}
	}
	return false
}

// clearlyPrefers reports whether every other node has at most half of this one's weight.
func (g modelGuest) clearlyPrefers(node int) bool {
	others := slices.Delete(slices.Clone(g.Weights), node, node+1)
	return 2*slices.Max(others) <= g.Weights[node]
}

// surelyTakes counts the guests that leave the node as well as those that arrive.
func (m model) surelyTakes(node, i int, moves []plan.Move) bool {
	used := m.Guests[i].GiB
	for j, other := range m.Guests {
		arrives := slices.ContainsFunc(moves, func(move plan.Move) bool { return number(move.Name) == j && number(move.To) == node })
		if other.Node != node && !arrives {
			continue
		}
		if other.Avoids == i || m.Guests[i].Avoids == j {
			return false
		}
		used += other.GiB
	}
	return m.Nodes[node].Trouble == "" && used <= m.Nodes[node].GiB
}

func TestNoVMWithAClearWayHomeIsLeftBehind(t *testing.T) {
	checkMoves(t, func(t *rapid.T) []plan.Move {
		m := drawModel(t)
		p := planOf(m.objects())
		for _, skip := range p.Skips {
			require.False(t, m.mustMove(number(skip.Name), p.Moves), "%s is left behind: %s", skip.Name, skip.Message)
		}
		return p.Moves
	})
}

func TestEveryAwayVMAppearsOnce(t *testing.T) {
	checkMoves(t, func(t *rapid.T) []plan.Move {
		m := drawModel(t)
		var away, planned []int
		for i, g := range m.Guests {
			if slices.Max(g.Weights) > g.Weights[g.Node] {
				away = append(away, i)
			}
		}
		p := planOf(m.objects())
		for _, move := range p.Moves {
			planned = append(planned, number(move.Name))
		}
		for _, skip := range p.Skips {
			require.NotEmpty(t, skip.Message)
			planned = append(planned, number(skip.Name))
		}
		require.ElementsMatch(t, away, planned)
		return p.Moves
	})
}

func TestEveryMoveFitsAndOvercommitsNoNode(t *testing.T) {
	checkMoves(t, func(t *rapid.T) []plan.Move {
		m := drawModel(t)
		moves := planOf(m.objects()).Moves
		for _, move := range moves {
			i, to := number(move.Name), number(move.To)
			require.Empty(t, m.Nodes[to].Trouble)
			used := m.Guests[i].GiB
			for j, other := range m.Guests {
				if other.Node == to {
					used += other.GiB
					require.False(t, other.Avoids == i || m.Guests[i].Avoids == j, "%d and %d share a node", i, j)
				}
			}
			require.LessOrEqual(t, used, m.Nodes[to].GiB)
			m.Guests[i].Node = to
		}
		return moves
	})
}

func TestARestartHasConsentAndAWayBack(t *testing.T) {
	checkMoves(t, func(t *rapid.T) (restarts []plan.Move) {
		m := drawModel(t)
		for _, move := range planOf(m.objects()).Moves {
			g := m.Guests[number(move.Name)]
			require.NotEqual(t, "never", g.Method)
			require.Equal(t, g.Bridged, move.Method == state.Restart)
			if g.Bridged {
				require.True(t, m.consentsToRestart(g), "no consent")
				require.True(t, g.comesBack(), "it would not return")
				restarts = append(restarts, move)
			}
		}
		return restarts
	})
}

func TestInputOrderDoesNotMatter(t *testing.T) {
	checkMoves(t, func(t *rapid.T) []plan.Move {
		objects := drawModel(t).objects()
		p := planOf(objects)
		first, err := json.Marshal(p)
		require.NoError(t, err)
		second, err := json.Marshal(planOf(rapid.Permutation(objects).Draw(t, "order")))
		require.NoError(t, err)
		require.JSONEq(t, string(first), string(second))
		return p.Moves
	})
}

// No cooldown is recorded here, so it is the plan alone that comes to rest.
func TestPlansComeToRestAndNoVMGoesBack(t *testing.T) {
	checkMoves(t, func(t *rapid.T) (made []plan.Move) {
		m := drawModel(t)
		for round := 0; ; round++ {
			moves := planOf(m.objects()).Moves
			if len(moves) == 0 {
				break
			}
			require.Less(t, round, len(m.Guests)*len(m.Nodes))
			for _, move := range moves {
				g := &m.Guests[number(move.Name)]
				require.Greater(t, g.Weights[number(move.To)], g.Weights[g.Node])
				g.Node = number(move.To)
			}
			made = append(made, moves...)
		}
		for i := range m.Guests {
			require.False(t, m.mustMove(i, nil), "the plans came to rest while %d could move", i)
		}
		return made
	})
}
