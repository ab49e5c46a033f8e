package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	json "github.com/go-json-experiment/json/v1"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"
)

// output is the value of -o.
type output string

const (
	outputTable output = ""
	outputJSON  output = "json"
	outputYAML  output = "yaml"
)

func (o *output) String() string { return string(*o) }
func (*output) Type() string     { return "json|yaml" }

func (o *output) Set(text string) error {
	if *o = output(strings.ToLower(text)); *o != outputJSON && *o != outputYAML {
		return errors.New("use json or yaml")
	}
	return nil
}

func (o *output) addTo(cmd *cobra.Command) {
	cmd.Flags().VarP(o, "output", "o", "Output format")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)))
}

// render prints a value as data, or has draw print it for people.
func render[T any](out io.Writer, format output, value T, draw func(*table)) error {
	switch format {
	case outputJSON:
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	case outputYAML:
		text, err := json.Marshal(value)
		if err == nil {
			text, err = yaml.JSONToYAML(text)
		}
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	default:
		buffered := bufio.NewWriter(out)
		t := &table{tabwriter.NewWriter(buffered, 0, 0, 3, ' ', 0)}
		draw(t)
		return errors.Join(t.w.Flush(), buffered.Flush())
	}
}

// table prints as kubectl does. A write error surfaces when it is flushed.
type table struct{ w *tabwriter.Writer }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	_, _ = fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

func (t *table) line(text string) { _, _ = fmt.Fprintln(t.w, printable(text)) }

// printable keeps text from the cluster from breaking a row or steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// note prints progress and warnings, which stay out of the data.
func (a *app) note(text string) { _, _ = fmt.Fprintln(a.errOut, printable(text)) }

// say prints a result.
func (a *app) say(text string) error {
	_, err := fmt.Fprintln(a.out, printable(text))
	return err
}

func ago(t, now time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return duration.HumanDuration(max(0, now.Sub(t))) + " ago"
}
