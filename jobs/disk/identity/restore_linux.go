package identity

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Restore puts back each identity file that is lost or damaged, and returns their names.
// Without the flag, the backup may be a partial one, so it is removed instead.
func (p Paths) Restore() (restored []string, err error) {
	flag, err := ReadFlag(p.Flag)
	if err != nil {
		return nil, err
	}
	if flag == "" {
		return nil, p.Clean()
	}
	unlisted := p.backedUp()
	manifest, err := os.ReadFile(filepath.Join(p.Backup, manifestName))
	if errors.Is(err, fs.ErrNotExist) && len(unlisted) == 0 {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("the backup has no digests; compare it with %s by hand, and then remove %s: %w", p.Persist, p.Flag, err)
	}
	if _, err := os.Stat(p.Persist); err != nil {
		return nil, fmt.Errorf("%w; name the mounted data filesystem with --persist", err)
	}
	var problems []error
	for line := range strings.Lines(string(manifest)) {
		digest, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "  ")
		if !filepath.IsLocal(name) {
			problems = append(problems, fmt.Errorf("the backup's list of digests is damaged at %.80q", line))
			continue
		}
		unlisted = slices.DeleteFunc(unlisted, func(other string) bool { return other == name })
		done, err := p.restoreFile(name, digest)
		if done {
			restored = append(restored, name)
		}
		problems = append(problems, err)
	}
	if len(unlisted) > 0 {
		problems = append(problems, fmt.Errorf("the backup has no digest for %s; compare that by hand, and then remove %s", strings.Join(unlisted, ", "), p.Flag))
	}
	return restored, errors.Join(problems...)
}

func (p Paths) restoreFile(name, digest string) (restored bool, err error) {
	target := filepath.Join(p.Persist, name)
	live, liveErr := os.ReadFile(target)
	saved, err := os.ReadFile(filepath.Join(p.Backup, name))
	if liveErr == nil && (digestOf(live) == digest || isNewerVersion(name, live, saved)) {
		return false, nil
	}
	if err != nil || digestOf(saved) != digest {
		return false, errors.Join(fmt.Errorf("%s is lost or changed, and its backup is damaged; the device may have to be onboarded again", name), err)
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(target); err == nil {
		mode = info.Mode().Perm()
	}
	err = replace(target, saved, mode)
	return err == nil, err
}

// isNewerVersion says whether a file that differs from its backup may have been updated, and not damaged.
func isNewerVersion(name string, content, saved []byte) bool {
	cutShort := bytes.HasPrefix(saved, bytes.TrimRight(content, "\x00"))
	return matches(rewritten, name) && !cutShort && (path.Ext(name) != ".json" || json.Valid(content))
}

// NoteRecreated adds to EVE's note of a failed conversion, if there is one, that the data filesystem was made anew.
func NoteRecreated(marker string) error {
	text, err := os.ReadFile(marker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	fields := map[string]json.RawMessage{}
	if err := cmp.Or(err, json.Unmarshal(text, &fields)); err != nil || fields == nil {
		return errors.Join(fmt.Errorf("%s holds no JSON object", marker), err)
	}
	fields["persist_recreated"] = json.RawMessage("true")
	if text, err = json.Marshal(fields); err != nil { // The boot script reads it with sed, so it stays on one line.
		return err
	}
	return replace(marker, append(text, '\n'), 0o644)
}
