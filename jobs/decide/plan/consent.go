package plan

import (
	"cmp"
	"slices"

	"vmfailback.io/failback/jobs/decide/home"
	"vmfailback.io/failback/jobs/model/config"
	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
)

// consentSources leaves out the copy that an owned VMI or pod took of its template, which may have been withdrawn since.
func consentSources(w *home.Workload) []annotationSource {
	all := annotationSources(w)
	if w.Owner() == nil {
		return all
	}
	return all[:len(all)-1]
}

// annotated returns the source whose method annotation has the given value, or "".
func annotated(sources []annotationSource, method config.Method) string {
	for _, source := range sources {
		own, _ := config.ParseMethodAnnotation(source.Annotations[names.Method]) // optedOut names a bad one.
		if own == method {
			return source.name
		}
	}
	return ""
}

// forbidsRestart says where the workload is annotated for migration only, or returns "".
func forbidsRestart(w *home.Workload) string { return annotated(annotationSources(w), config.Migrate) }

// OwnConsent reports whether a restart is allowed for this very workload, and not only by the setting.
func OwnConsent(w *home.Workload) bool {
	return annotated(consentSources(w), config.MigrateOrRestart) != "" && forbidsRestart(w) == ""
}

// namesVMs reports whether this run can have one-time consent: it is for some VMs, or those of one node, and no others.
func (p *planner) namesVMs() bool {
	return len(p.options.Request.VMs) > 0 || p.options.Request.Evacuate != ""
}

func (p *planner) restartAllowed() bool { return p.options.Request.AllowRestart && p.namesVMs() }

func (p *planner) consents(w *home.Workload) bool { return p.restartAllowed() || OwnConsent(w) }

// forbidsDataLoss says where that annotation is anything but true, or returns "".
func forbidsDataLoss(w *home.Workload) string {
	for _, source := range consentSources(w) {
		if value, set := source.Annotations[names.AllowDataLoss]; set && !config.IsTrue(value) {
			return source.name
		}
	}
	return ""
}

// mayLoseData is consent to losing local disks. Where annotations differ, the more careful wins.
func (p *planner) mayLoseData(w *home.Workload) bool {
	annotated := slices.ContainsFunc(consentSources(w), func(source annotationSource) bool { return config.IsTrue(source.Annotations[names.AllowDataLoss]) })
	allowedOnce := p.options.Request.AllowDataLoss && p.namesVMs()
	return allowedOnce || annotated && forbidsDataLoss(w) == ""
}

// hasConsent also counts the settings. includePods is consent for plain pods.
func (p *planner) hasConsent(w *home.Workload) bool {
	bySetting := p.s.Settings.Method == config.MigrateOrRestart || w.VMI == nil && p.s.Settings.IncludePods
	return p.consents(w) || bySetting && forbidsRestart(w) == ""
}

// lacksConsent holds back a restart that nobody has allowed. cause says why the workload needs one.
func (p *planner) lacksConsent(w *home.Workload, cause string) *obstacle {
	where := forbidsRestart(w)
	if p.hasConsent(w) {
		return nil
	}
	if why := otherDisks(w); why != nil {
		return why
	}
	if where != "" {
		where = ", annotated on " + where + ","
	}
	return p.askForConsent(w, stays(NeedsRestart, cause+", and method migrate"+where+" allows no restart"))
}

// askForConsent adds all that a restart would do or lose, and the remedy that would really bring it about.
func (p *planner) askForConsent(w *home.Workload, why *obstacle) *obstacle {
	if futile := cmp.Or(wouldNotReturn(w, w.VM != nil), otherDisks(w), p.wouldLoseState(w)); futile != nil {
		why.message += "; even with consent it would stay: " + futile.message
		return why.until(futile.remedy)
	}
	why.remedy, why.consent = allowRestart, "--allow-restart"
	if where := forbidsRestart(w); where != "" {
		why.remedy = "Allow one restart with `failback run " + thisVM + " --allow-restart`. To allow all, change the annotation on " + where + " to migrate-or-restart."
	}
	if edit := p.pendingEdit(w); edit != "" {
		why.message += "; a restart would apply an edit: " + edit
		why.remedy = "Allow one restart, with the edit, by `failback run " + thisVM + " --allow-restart`."
	}
	disks := p.localDisks(w)
	if disks == "" {
		return why
	}
	why.message += "; a restart would lose what was written to " + disks
	if !p.mayLoseData(w) {
		why.remedy = "Allow one restart, and that loss, with `failback run " + thisVM + " --allow-restart --allow-data-loss`."
		why.consent += " --allow-data-loss"
	}
	return why
}

// RestartNotice warns that a VM which stays for now has the consent that would later restart it, or returns "".
func RestartNotice(s *snapshot.Snapshot, w *home.Workload) string {
	if p := (&planner{s: s}); canMigrate(w) || !p.hasConsent(w) {
		return ""
	}
	return " It will then be RESTARTED."
}
