package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Window is when moves may start. The zero value means always.
type Window struct {
	// Cron fires when the window opens.
	Cron
	// hours is set for a window that is given by the wall clock. Any other lasts for windowDuration.
	hours *hours
}

// hours holds minutes since midnight, and the weekdays on which the window opens.
type hours struct {
	opens, closes int
	days          [7]bool
}

const minutesPerDay = 24 * 60

var (
	clockRange = regexp.MustCompile(`^(.*?)\s*(\d{1,2}):(\d\d)\s*[-–]\s*(\d{1,2}):(\d\d)$`)
	weekdays   = []string{"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}
)

func parseWindow(text string) (Window, error) {
	if strings.Contains(text, ":") {
		return parseHours(text)
	}
	opens, err := parseCron(text)
	if strings.HasPrefix(opens.Text, "@every") {
		return Window{}, errors.New("has no fixed start; say when the window opens")
	}
	return Window{Cron: opens}, err
}

func parseHours(text string) (Window, error) {
	m := clockRange.FindStringSubmatch(text)
	if m == nil {
		return Window{}, errors.New("is not a range of times such as 22:00-06:00 or Sat,Sun 01:00-05:00")
	}
	h := &hours{opens: minutes(m[2], m[3]), closes: minutes(m[4], m[5])}
	switch {
	case h.opens >= minutesPerDay || h.closes > minutesPerDay:
		return Window{}, errors.New("has a time that no clock shows")
	case h.opens == h.closes:
		return Window{}, errors.New("opens and closes at the same time; for a whole day, write 00:00-24:00")
	}
	var listed []string
	for _, days := range tokens(cmp.Or(m[1], "sun-sat")) {
		from, to, isRange := strings.Cut(days, "-")
		first, last := weekday(from), weekday(cmp.Or(to, from))
		if first < 0 || last < 0 || isRange && to == "" {
			return Window{}, fmt.Errorf("%.20q is not a weekday such as Sat, or a range such as Mon-Fri", days)
		}
		for n := range (last-first+7)%7 + 1 {
			h.days[(first+n)%7], listed = true, append(listed, strconv.Itoa((first+n)%7))
		}
	}
	opens, err := parseCron(fmt.Sprintf("%d %d * * %s", h.opens%60, h.opens/60, strings.Join(listed, ",")))
	return Window{opens, h}, err
}

// minutes returns more than a day for a minute that does not exist. Both texts are digits.
func minutes(hourText, minuteText string) int {
	hour, _ := strconv.Atoi(hourText)
	minute, _ := strconv.Atoi(minuteText)
	if minute >= 60 {
		return 2 * minutesPerDay
	}
	return hour*60 + minute
}

func weekday(text string) int {
	return slices.IndexFunc(weekdays, func(day string) bool { return len(text) >= 3 && strings.HasPrefix(day, text) })
}

func (h *hours) contain(t time.Time) bool {
	minute, today := t.Hour()*60+t.Minute(), int(t.Weekday())
	if h.opens < h.closes {
		return h.days[today] && minute >= h.opens && minute < h.closes
	}
	return h.days[today] && minute >= h.opens || h.days[(today+6)%7] && minute < h.closes
}

// InWindow reports whether moves may start at t.
func (s Settings) InWindow(t time.Time) bool {
	if s.Window.hours != nil {
		return s.Window.hours.contain(t.In(s.TimeZone))
	}
	return s.Window.Text == "" || !s.NextWindow(t.Add(-s.WindowDuration)).After(t)
}

// ScheduleMeetsWindow reports whether boot-watch runs inside any of the windows of the coming years.
func (s Settings) ScheduleMeetsWindow(now time.Time) bool {
	const mostTries = 2000
	for range mostTries {
		tick := s.NextTick(now)
		if s.InWindow(tick) {
			return true
		}
		now = s.NextWindow(tick).Add(-time.Second)
	}
	return false
}

// NextWindow returns when the first window after t opens, in the configured zone. There must be a window.
func (s Settings) NextWindow(t time.Time) time.Time {
	next := s.Window.schedule.Next(t.In(s.TimeZone))
	// Cron drops an opening in the hour that a clock change skips. It takes place by the old clock instead.
	change, _ := next.ZoneBounds()
	eve := change.Add(-time.Second)
	_, before := eve.Zone()
	_, after := next.Zone()
	if t.Before(eve) {
		t = eve
	}
	skipped := s.Window.schedule.Next(t.In(time.FixedZone("", before)))
	if skipped.Before(next) && skipped.Before(change.Add(time.Duration(after-before)*time.Second)) {
		return skipped.In(s.TimeZone)
	}
	return next
}
