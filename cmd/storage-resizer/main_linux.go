// Command storage-resizer converts an old EVE boot disk in place, so that the device can join a Kubernetes cluster.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"vmfailback.io/failback/jobs/disk/kernel"
	"vmfailback.io/failback/jobs/disk/size"
	"vmfailback.io/failback/jobs/disk/text"
)

// version is set at link time.
var version = "dev"

// The exit codes are EVE's.
const (
	exitFailed       = 1
	exitUsage        = 2
	exitRebootNeeded = 64
)

// app is one run of one command.
type app struct {
	out, errOut io.Writer
	flags       *flag.FlagSet
	args        []string
}

type command struct {
	name, does string
	run        func(*app) error
}

var commands = []command{
	{"check", "Say what the disk needs, and write nothing", (*app).check},
	{"plan", "The same as check", (*app).check},
	{"convert", "Shrink and grow as needed; run it again after any interruption", (*app).convert},
	{"recover", "Roll back an unfinished shrink; run it before anything mounts or repairs the data partition", (*app).recover},
	{"status", "Say whether a conversion is under way, and at which step", (*app).status},
	{"backup", "Copy the identity files to CONFIG, and ask the next boot to convert", (*app).backup},
	{"shrink", "Shrink the data partition", (*app).shrink},
	{"grow", "Build the large boot partitions in free space, and switch to them", (*app).grow},
	{"restore", "Put back the identity files that are lost or damaged", (*app).restore},
	{"cleanup", "Remove the backup from CONFIG, once the data filesystem has its files", (*app).cleanup},
	{"version", "Print the version", (*app).version},
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, out, errOut io.Writer) int {
	if len(args) > 0 && slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]) {
		printUsage(out)
		return 0
	}
	i := slices.IndexFunc(commands, func(c command) bool { return len(args) > 0 && c.name == args[0] })
	if i < 0 {
		printUsage(errOut)
		return exitUsage
	}
	a := &app{out, errOut, flag.NewFlagSet(args[0], flag.ContinueOnError), args[1:]}
	a.flags.SetOutput(io.Discard)
	err := commands[i].run(a)
	var usage usageError
	switch isUsage := errors.As(err, &usage); {
	case err == nil:
		return 0
	case isUsage && errors.Is(usage.error, flag.ErrHelp):
		_, _ = fmt.Fprintf(out, "%s.\n\nFlags:\n", commands[i].does)
		a.flags.SetOutput(out)
		a.flags.PrintDefaults()
		return 0
	case isUsage:
		a.note("%s: %v", args[0], err)
		a.note("See `storage-resizer %s --help`.", args[0])
		return exitUsage
	case errors.Is(err, kernel.ErrRebootNeeded):
		a.note("%s: %v", args[0], err)
		return exitRebootNeeded
	}
	a.note("%s failed: %s", args[0], strings.ReplaceAll(err.Error(), "\n", "; ")) // EVE reports only the last line.
	return exitFailed
}

func printUsage(w io.Writer) {
	usage := "storage-resizer converts an old EVE boot disk in place.\n\nUsage: storage-resizer COMMAND [--help] [FLAGS]\n\n"
	for _, c := range commands {
		usage += fmt.Sprintf("  %-8s %s\n", c.name, c.does)
	}
	_, _ = fmt.Fprintln(w, usage+"\nExit codes: 0 success, 1 failed or declined, 2 bad flags, 64 done, but reboot.")
}

func (a *app) note(format string, args ...any) {
	_, _ = fmt.Fprintln(a.errOut, text.Line(fmt.Sprintf(format, args...)))
}

func (a *app) parse() error {
	if err := a.flags.Parse(a.args); err != nil {
		return usageError{err}
	}
	if a.flags.NArg() > 0 {
		return usageError{fmt.Errorf("%q is no flag; this command takes only flags", a.flags.Arg(0))}
	}
	return nil
}

// sizeFlag leaves the value as it is for "auto".
func (a *app) sizeFlag(value *int64, name, usage string) {
	if *value != 0 {
		usage += " (default " + size.Format(*value) + ")"
	}
	a.flags.Func(name, usage, func(given string) (err error) {
		if given != "auto" {
			*value, err = size.Parse(given)
		}
		return err
	})
}

func (a *app) printJSON(value any) error {
	encoded, err := text.JSON(value)
	if err != nil {
		return err
	}
	_, err = a.out.Write(encoded)
	return err
}

func (a *app) version() error {
	if err := a.parse(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(a.out, "storage-resizer", version)
	return err
}
