package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	json "github.com/go-json-experiment/json/v1"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"vmfailback.io/failback/jobs/model/text"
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

func (o *output) Set(value string) error {
	if *o = output(strings.ToLower(value)); *o != outputJSON && *o != outputYAML {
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
		var data bytes.Buffer
		encoder := json.NewEncoder(&data)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err := encoder.Encode(value)
		if err == nil {
			_, err = out.Write(text.JSON(data.Bytes()))
		}
		return err
	case outputYAML:
		data, err := json.Marshal(value)
		if err == nil {
			data, err = text.YAML(data)
		}
		if err == nil {
			_, err = out.Write(data)
		}
		return err
	default:
		buffered := bufio.NewWriter(out)
		t := &table{w: tabwriter.NewWriter(buffered, 0, 0, 3, ' ', 0), zone: time.UTC}
		draw(t)
		return errors.Join(t.w.Flush(), buffered.Flush())
	}
}

// table prints as kubectl does. A write error surfaces when it is flushed.
type table struct {
	w *tabwriter.Writer
	// zone is the one that times are shown in. Messages and stored data have them in UTC.
	zone *time.Location
}

var utcTime = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)

func (t *table) fit(cell string) string {
	return utcTime.ReplaceAllStringFunc(text.Printable(cell), func(utc string) string {
		at, err := time.Parse(time.RFC3339, utc)
		if err != nil {
			return utc
		}
		return at.In(t.zone).Format(time.RFC3339)
	})
}

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(t.fit(cell), "-")
	}
	_, _ = fmt.Fprintln(t.w, strings.Join(cells, "\t"))
}

func (t *table) line(line string) { _, _ = fmt.Fprintln(t.w, t.fit(line)) }

// note prints progress and warnings, which stay out of the data.
func (a *app) note(line string) { _, _ = fmt.Fprintln(a.errOut, text.Printable(line)) }

// warnOf notes a fault that comes after the command has done its work.
func (a *app) warnOf(err error, consequence string) {
	if err != nil {
		a.note("warning: " + consequence + ": " + text.OneLine(err))
	}
}

// say prints a result.
func (a *app) say(line string) error {
	_, err := fmt.Fprintln(a.out, text.Printable(line))
	return err
}

func ago(t, now time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return duration.HumanDuration(max(0, now.Sub(t))) + " ago"
}
