package names

import (
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Meant returns the key of failback's, or the descheduler's opt-out, that a key is or was probably meant to be, or "".
func Meant(key string) string {
	const mostEdits = 2
	lower := strings.ToLower(key)
	if strings.Contains(lower, "evict") && levenshtein.ComputeDistance(path.Base(lower), path.Base(PreferNoEvict)) <= mostEdits {
		return PreferNoEvict
	}
	domain, name, _ := strings.Cut(lower, "/")
	if len(key) > len(PreferNoEvict) || !strings.Contains(domain, "fa") && !strings.Contains(domain, "back") {
		return ""
	}
	if domain != "failback" && levenshtein.ComputeDistance(domain, "vmfailback.io") > mostEdits+1 {
		return ""
	}
	if slices.Contains([]string{"never", "mode", "disable", "disabled", "exclude", "ignore", "skip", "opt-out"}, name) {
		return Method
	}
	if strings.HasPrefix(name, "home") {
		return Home
	}
	for _, known := range []string{Method, Hold, Enabled, Priority, Stamped, AllowDataLoss} {
		if levenshtein.ComputeDistance(name, path.Base(known)) <= mostEdits {
			return known
		}
	}
	return ""
}
