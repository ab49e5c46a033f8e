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
	_ "time/tzdata" // The image has no zone files.
	"unicode"

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	day         = 24 * time.Hour
	maxDuration = 366 * day
)

// tokens splits a list on commas and white space, and folds case.
func tokens(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

func oneOf[T ~string](allowed ...T) func(string) (T, error) {
	return func(text string) (T, error) {
		if value := T(strings.ToLower(text)); slices.Contains(allowed, value) {
			return value, nil
		}
		return "", fmt.Errorf("%.40q is not one of %q", text, allowed)
	}
}

// ParseMethodAnnotation reads the value of vmfailback.io/method.
func ParseMethodAnnotation(text string) (Method, error) {
	return oneOf(Never, Migrate, MigrateOrRestart)(strings.TrimSpace(text))
}

func parseEvents(text string) ([]Event, error) {
	var events []Event
	for _, token := range tokens(text) {
		event, err := oneOf(Boot, Ready, Uncordon, Periodic)(token)
		if err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	slices.Sort(events)
	return slices.Compact(events), nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "y", "on", "1":
		return true, nil
	case "false", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("is neither true nor false")
}

// IsTrue reports whether a label or annotation value says yes.
func IsTrue(text string) bool {
	value, err := parseBool(strings.TrimSpace(text))
	return err == nil && value
}

// IsFalse reports whether a label or annotation value says no.
func IsFalse(text string) bool {
	value, err := parseBool(strings.TrimSpace(text))
	return err == nil && !value
}

func wholeNumber(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("is not a whole number from %d to %d", least, most)
		}
		return n, nil
	}
}

var (
	leadingDays = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)
	bareNumber  = regexp.MustCompile(`^\d*\.?\d+$`)
	afterUnit   = regexp.MustCompile(`([a-z])\s+`)
	beforeUnit  = regexp.MustCompile(`\s+([a-z])`)
)

// durationOf parses Go durations, with days added.
func durationOf(least time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		text = beforeUnit.ReplaceAllString(afterUnit.ReplaceAllString(strings.ToLower(text), "$1"), "$1")
		if text != "0" && bareNumber.MatchString(text) {
			return 0, errors.New("has no unit; add s, m, h or d")
		}
		var days float64
		if m := leadingDays.FindStringSubmatch(text); m != nil {
			days, _ = strconv.ParseFloat(m[1], 64) // Out of range gives +Inf, which is refused below.
			text = "0s" + m[2]
		}
		rest, err := time.ParseDuration(text)
		if err != nil {
			return 0, errors.New("is not a duration; the units are s, m, h and d")
		}
		total := days*float64(day) + float64(rest)
		if total < float64(least) || total > float64(maxDuration) {
			return 0, fmt.Errorf("must be from %s to %dd", least, maxDuration/day)
		}
		return time.Duration(days*float64(day)) + rest, nil
	}
}

func parseZone(text string) (*time.Location, error) {
	if strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(text)
	if err != nil || strings.EqualFold(text, "Local") || strings.Contains(text, ".") || strings.Contains(text, "//") {
		return nil, errors.New("is an unknown time zone; use an IANA name, with its capitals")
	}
	return zone, nil
}

// Cron is a cron expression that is known to fire.
type Cron struct {
	// Text is the expression as a CronJob takes it. It is empty if there is none.
	Text     string
	schedule cron.Schedule
}

func parseCron(text string) (Cron, error) {
	fields := strings.Fields(text)
	text = strings.Join(fields, " ")
	switch {
	case strings.Contains(text, "TZ"):
		return Cron{}, errors.New("names a time zone; put that in timeZone")
	case strings.HasPrefix(text, "@"):
		text = strings.ToLower(text)
	case len(fields) != 5:
		return Cron{}, fmt.Errorf("has %d fields, but cron takes five, with no seconds: minute, hour, day, month, weekday", len(fields))
	default:
		fields[4] = sundayAsZero(fields[4])
		text = strings.Join(fields, " ")
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return Cron{}, fmt.Errorf("is not a cron expression: %w", err)
	}
	// The search covers five years, so it meets a leap day.
	if schedule.Next(time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Cron{}, errors.New("never fires: there is no such date")
	}
	return Cron{Text: text, schedule: schedule}, nil
}

var weekdayRange = regexp.MustCompile(`^(\w+)(?:-(\w+))?(?:/(\d{1,9}))?$`)

// sundayAsZero rewrites a weekday field for the parser, which like a CronJob knows Sunday only as 0. It leaves faults to that parser.
func sundayAsZero(field string) string {
	const lateSunday = 7
	parts := strings.Split(field, ",")
	for i, part := range parts {
		m := weekdayRange.FindStringSubmatch(strings.ToLower(part))
		if m == nil {
			continue
		}
		first, last := cronWeekday(m[1]), cronWeekday(cmp.Or(m[2], m[1]))
		step, _ := strconv.Atoi(cmp.Or(m[3], "1")) // It has only digits.
		if first > 0 && m[2] == "sun" {
			last = lateSunday
		}
		valid := min(first, last) >= 0 && max(first, last) <= lateSunday && step > 0
		if !valid || max(first, last) < lateSunday {
			continue
		}
		if first > last {
			first = 0
		}
		var days []string
		for n := first; n <= last; n += step {
			days = append(days, strconv.Itoa(n%lateSunday))
		}
		parts[i] = strings.Join(days, ",")
	}
	return strings.Join(parts, ",")
}

// cronWeekday reads a number or a name. It returns -1 for anything else.
func cronWeekday(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return weekday(text)
}

func parseObjectNames(text string) (objects []types.NamespacedName, err error) {
	for _, token := range tokens(text) {
		namespace, name, _ := strings.Cut(token, "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			return nil, fmt.Errorf("%.70q is not namespace/name", token)
		}
		objects = append(objects, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return objects, nil
}

// ParseDuration reads a duration as the settings do, so with days.
func ParseDuration(text string) (time.Duration, error) { return durationOf(0)(text) }
