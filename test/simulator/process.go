package simulator

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"vmfailback.io/failback/jobs/decide/action"
	"vmfailback.io/failback/jobs/decide/moves"
	"vmfailback.io/failback/jobs/decide/returns"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/state"
)

// process is a boot-watch or a run. It performs one action at a time, so that anything can happen in between.
type process struct {
	name    string
	isTick  bool
	step    func(action.Observed, time.Time) []action.Action
	seen    action.Observed
	actions []action.Action
	wakeAt  time.Time
	// job is the Job that it belongs to, if any.
	job *job
	// calls holds when each of its calls to the API server was made.
	calls     []time.Time
	startedAt time.Time
	// delayed says that the next action has been on its way already.
	delayed bool
}

// cron starts a boot-watch on schedule. Now and then the Lease fails to keep a second one out.
func (s *simulation) cron() {
	if !slices.ContainsFunc(s.processes, func(p *process) bool { return p.isTick }) || s.chance(0.3) {
		s.startTick()
	}
	s.after(s.parsed.NextTick(s.now).Sub(s.now), s.cron)
}

func (s *simulation) startTick() {
	p := &process{name: s.name("tick-"), isTick: true, wakeAt: s.now, startedAt: s.now}
	tick := returns.NewTick(names.Identity{Name: p.name}, s.now)
	p.step = func(seen action.Observed, now time.Time) (actions []action.Action) {
		tick, actions = returns.Step(tick, seen, now)
		return actions
	}
	s.processes = append(s.processes, p)
}

// startRun starts the process of a Job, or with no Job a descheduler that someone runs by hand.
func (s *simulation) startRun(j *job, trigger state.Trigger) {
	p := &process{name: s.name("run-"), job: j, wakeAt: s.now, startedAt: s.now}
	var uid types.UID
	var request state.Request
	if j != nil {
		uid, request = j.uid, j.request
	}
	run := moves.NewRun(names.Identity{Name: p.name}, uid, trigger, request, s.now)
	p.step = func(seen action.Observed, now time.Time) (actions []action.Action) {
		run, actions = moves.Step(run, seen, now)
		return actions
	}
	s.processes = append(s.processes, p)
}

func (s *simulation) exit(p *process, err error) {
	s.logf("%s exits: %v", p.name, err)
	s.processes = slices.DeleteFunc(s.processes, func(other *process) bool { return other == p })
	if p.job != nil {
		s.endJob(p.job, err)
	}
}

func (s *simulation) crash(p *process) {
	s.tally["crash"]++
	s.exit(p, errors.New("killed"))
}

// advance performs a process's next action.
func (s *simulation) advance(p *process) {
	for len(p.actions) == 0 {
		p.actions = p.step(p.seen, s.now)
		p.seen.Err, p.seen.StartErr = nil, nil
	}
	switch a := p.actions[0].(type) {
	case action.Exit:
		s.exit(p, a.Err)
		return
	case action.Log:
		s.logf("%s: %s %v", p.name, a.Message, a.Values)
	case action.Wait:
		// A process may always be slower than it asked to be, and fewer polls make a faster simulation.
		p.wakeAt = s.now.Add(max(a.Longest, 0) + between(s.random, time.Millisecond, min(10*a.Longest.Abs(), 20*time.Second)+time.Second))
	default:
		if !s.call(p, a) {
			return
		}
	}
	p.actions = p.actions[1:]
	if p.seen.Err != nil {
		p.actions = nil
	}
}

// call makes a request, with all that can go wrong on the way there and back. It returns false if the request is still on its way.
func (s *simulation) call(p *process, a action.Action) (done bool) {
	if !p.delayed {
		p.calls = append(p.calls, s.now)
		if isWrite(a) && s.chance(0.05) {
			p.delayed, p.wakeAt = true, s.now.Add(between(s.random, 0, action.RequestTimeout))
			return false
		}
	}
	p.delayed, p.wakeAt = false, s.now.Add(between(s.random, 5*time.Millisecond, 300*time.Millisecond))
	_, isEvents := a.(action.Emit)
	switch {
	case isWrite(a) && s.chance(0.01):
		s.crash(p)
		return false
	case s.now.Before(s.outageUntil) && !isEvents:
		p.seen.Err, p.wakeAt = errors.New("connection refused"), s.now.Add(5*time.Second)
		return true
	}
	before := p.seen
	p.seen.Err = s.perform(p, a)
	s.logf("%s: %T: %v", p.name, a, p.seen.Err)
	switch {
	case isWrite(a) && s.chance(0.02):
		s.crash(p)
		return false
	case isWrite(a) && s.chance(0.03):
		s.tally["lost reply"]++
		p.seen = before
		p.seen.Err = errors.New("connection reset")
	case s.chance(0.03):
		s.tally["stale reply"]++
		p.wakeAt = s.now.Add(between(s.random, time.Second, 90*time.Second))
	}
	return true
}

func isWrite(a action.Action) bool {
	switch a.(type) {
	case action.Save, action.StartJob, action.DeleteJob, action.Migrate, action.Evict, action.Restart, action.Cancel:
		return true
	}
	return false
}
