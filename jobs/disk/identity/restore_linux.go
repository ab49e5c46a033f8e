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
// Without the flag it restores nothing: it removes a partial backup, and refuses a complete one.
func (p Paths) Restore() (restored []string, err error) {
	flag, err := p.readFlag()
	switch {
	case err != nil:
		return nil, err
	case flag == "" && p.hasCompleteBackup():
		return nil, fmt.Errorf("%s is a complete backup, but %s is %w; name the flag with --flag-file, or run `cleanup` if no conversion is under way",
			p.Backup, p.Flag, ErrNotSet)
	case flag == "":
		return nil, p.Clean()
	case flag == GrowOnly && len(p.backedUp()) == 0:
		return nil, nil
	}
	err = p.checkMounted()
	if err != nil {
		return nil, err
	}
	entries, err := p.readManifest()
	problems := []error{err} // The sound entries of a damaged manifest are still worth restoring.
	for _, file := range entries {
		if p.isInPlace(file) {
			continue
		}
		err := p.restoreFile(file)
		if err == nil {
			restored = append(restored, file.name)
		}
		problems = append(problems, err)
	}
	return restored, errors.Join(problems...)
}

// ErrNotSet says that there is a complete backup, and no flag that asks for it to be restored.
var ErrNotSet = errors.New("not set")

// entry is a line of the manifest.
type entry struct{ name, digest string }

// readManifest returns the sound entries even with an error. It fails unless they cover every file in the backup.
func (p Paths) readManifest() (entries []entry, err error) {
	unlisted := p.backedUp()
	manifest, err := os.ReadFile(filepath.Join(p.Backup, manifestName))
	if errors.Is(err, fs.ErrNotExist) && len(unlisted) == 0 {
		return nil, fmt.Errorf("there is no backup in %s; name its folder with --backup-dir, or remove %s if it is lost", p.Backup, p.Flag)
	}
	byHand := fmt.Sprintf("compare it with %s by hand, and then remove %s and %s", p.Persist, p.Flag, p.Backup)
	if err != nil {
		return nil, fmt.Errorf("the backup has no digests; %s: %w", byHand, err)
	}
	var problems []error
	for line := range strings.Lines(string(manifest)) {
		digest, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "  ")
		if !filepath.IsLocal(name) {
			problems = append(problems, fmt.Errorf("the backup's list of digests is damaged at %.80q; %s", line, byHand))
			continue
		}
		unlisted = slices.DeleteFunc(unlisted, func(other string) bool { return other == name })
		entries = append(entries, entry{name, digest})
	}
	if len(unlisted) > 0 {
		problems = append(problems, fmt.Errorf("the backup has no digest for %s; %s", strings.Join(unlisted, ", "), byHand))
	}
	return entries, errors.Join(problems...)
}

// isInPlace says whether the data filesystem has a file as it was backed up, or a newer version of it.
func (p Paths) isInPlace(file entry) bool {
	live, err := os.ReadFile(filepath.Join(p.Persist, file.name))
	saved, _ := os.ReadFile(filepath.Join(p.Backup, file.name)) // A sound file needs no backup.
	return err == nil && (digestOf(live) == file.digest || isNewerVersion(file.name, live, saved))
}

func (p Paths) restoreFile(file entry) error {
	saved, err := os.ReadFile(filepath.Join(p.Backup, file.name))
	if err != nil || digestOf(saved) != file.digest {
		return errors.Join(fmt.Errorf("%s is lost or changed, and its backup is damaged; the device may have to be onboarded again", file.name), err)
	}
	target := filepath.Join(p.Persist, file.name)
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(target); err == nil {
		mode = info.Mode().Perm()
	}
	return replace(target, saved, mode)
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
