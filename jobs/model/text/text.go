// Package text words the times, lists and errors in messages.
package text

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// OneLine flattens an error for a log line or a table.
func OneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")
}

// Time prints a time as every message does.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Some names the first few of a list, and counts the rest.
func Some[T fmt.Stringer](items []T) string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return SomeOf(names)
}

// SomeOf is Some for strings.
func SomeOf(items []string) string {
	const most = 3
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s, and %d more", strings.Join(items[:most], ", "), len(items)-most)
}

// Because returns a cause with the colon that appends it to a message, or "" if there is none.
func Because(cause string) string {
	if cause == "" {
		return ""
	}
	return ": " + cause
}

// Printable keeps text from the cluster from breaking a line or steering a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text)
}

// Plain is Printable for what a user has typed, which is also cut short.
func Plain(text string) string {
	const most = 120
	if utf8.RuneCountInString(text) > most {
		text = fmt.Sprintf("%.*s...", most-3, text)
	}
	return Printable(text)
}
