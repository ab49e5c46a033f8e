package returns

import (
	"time"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// OweNewHomes makes the homes of VMs whose affinity has just been set owe them a return.
func OweNewHomes(st *state.State, away []*home.Workload, now time.Time) {
	for _, w := range away {
		id, _ := snapshot.HistoryID(w)
		st.EditHistory(id, func(h *state.History) { h.HomeSet = now.Unix() })
		for _, choice := range w.Ranking.Better(w.Node) {
			name := choice.Node.Name
			if st.Nodes[name] == nil && st.ObservedAt.IsZero() {
				st.Nodes[name] = &state.Node{}
			}
			if record := st.Nodes[name]; record != nil { // One that has just joined will be owed a return anyway.
				record.Owe(state.NewHome, now)
			}
		}
	}
}
