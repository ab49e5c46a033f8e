package main

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/sets"

	"vmfailback.io/failback/jobs/model/text"
)

// screen shows lines that change. On a terminal it redraws them, and in a pipe it prints each new one once.
type screen struct {
	out io.Writer
	// size returns the terminal's. It is nil for a pipe.
	size  func() (width, height int)
	shown []liveLine
}

// liveLine is a line with a tail that only a terminal shows, because it changes all the time.
type liveLine struct{ text, ticking string }

func newScreen(out io.Writer) *screen {
	s := &screen{out: out}
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		s.size = func() (int, int) {
			const usualWidth, usualHeight = 80, 24
			width, height, _ := term.GetSize(int(file.Fd()))
			return cmp.Or(width, usualWidth), cmp.Or(height, usualHeight)
		}
	}
	return s
}

// keep prints a line that stays.
func (s *screen) keep(line string) {
	s.erase()
	_, _ = fmt.Fprintln(s.out, text.Printable(line))
}

func (s *screen) erase() {
	if s.size != nil && len(s.shown) > 0 {
		_, _ = fmt.Fprintf(s.out, "\x1b[%dA\x1b[J", len(s.shown)) // Up, and clear what is below.
		s.shown = nil
	}
}

// show replaces the lines that were shown.
func (s *screen) show(lines []liveLine) {
	if s.size == nil {
		known := sets.New[string]()
		for _, line := range s.shown {
			known.Insert(line.text)
		}
		for _, line := range lines {
			if !known.Has(line.text) {
				s.keep(line.text)
			}
		}
		s.shown = lines
		return
	}
	// What wraps or scrolls could not be erased.
	width, height := s.size()
	if room := max(height-2, 1); len(lines) > room {
		lines = append(lines[:room:room], liveLine{text: fmt.Sprintf("(%d more lines)", len(lines)-room)})
	}
	s.erase()
	for _, line := range lines {
		_, _ = fmt.Fprintf(s.out, "%.*s\n", width-1, text.Printable(line.text+line.ticking))
	}
	s.shown = lines
}
