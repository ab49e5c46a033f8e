package dump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/text"
)

// ReadFiles reads files, folders and, for "-", standard input into one snapshot.
func ReadFiles(paths []string, recursive bool, stdin io.Reader) (s *snapshot.Snapshot, warnings []string, err error) {
	var files []string
	for _, path := range paths {
		found, err := filesIn(path, recursive)
		if err != nil {
			return nil, nil, err
		}
		files = append(files, found...)
	}
	r := NewReader()
	var empty []string
	for _, path := range files {
		before := r.values
		if err := r.addFile(path, stdin); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", describeFile(path), err)
		}
		if r.values == before {
			empty = append(empty, describeFile(path))
		}
	}
	s, warnings, err = r.Snapshot()
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", describeFile(text.SomeOf(paths)), err)
	}
	if len(empty) > 0 {
		warnings = append(warnings, "there is nothing in "+text.SomeOf(empty)+"; if the command that wrote it failed, run that again")
	}
	return s, warnings, nil
}

func describeFile(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// filesIn returns a folder's files with the endings that kubectl takes, or else the path itself.
func filesIn(root string, recursive bool) (files []string, err error) {
	if root == "-" {
		return []string{root}, nil
	}
	info, err := os.Stat(root)
	if err != nil || !info.IsDir() {
		return []string{root}, err
	}
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && !recursive:
			return fs.SkipDir
		case !entry.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, strings.ToLower(filepath.Ext(path))):
			files = append(files, filepath.Join(root, path))
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("folder %s has no .json, .yaml or .yml file", root)
	}
	return files, err
}

func (r *Reader) addFile(path string, stdin io.Reader) error {
	if path == "-" {
		return r.addStream(stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	switch info, err := file.Stat(); {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return r.addStream(file)
	case info.Size() > MaxFileBytes:
		return ErrTooLarge
	}
	return r.Add(file)
}

// addStream copies a pipe to a file first. One that is too long is then refused in seconds, and not after minutes of parsing.
func (r *Reader) addStream(in io.Reader) error {
	const smallEnough = 16 << 20
	var start bytes.Buffer
	if _, err := io.CopyN(&start, in, smallEnough); errors.Is(err, io.EOF) {
		return r.Add(&start)
	} else if err != nil {
		return err
	}
	copied, err := os.CreateTemp("", "failback-")
	if err != nil {
		return err
	}
	_ = os.Remove(copied.Name()) // Where an open file can be removed, not even a kill leaves it behind.
	defer func() { _, _ = copied.Close(), os.Remove(copied.Name()) }()
	size, err := io.Copy(copied, io.LimitReader(io.MultiReader(&start, in), MaxFileBytes+1))
	switch {
	case err != nil:
		return err
	case size > MaxFileBytes:
		return ErrTooLarge
	}
	return r.Add(io.NewSectionReader(copied, 0, size))
}
