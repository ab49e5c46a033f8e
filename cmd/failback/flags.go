package main

import (
	"errors"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"vmfailback.io/failback/jobs/model/config"
)

// filter is a flag that narrows a command. An unset shell variable, or a second value, must not widen or change it unseen.
type filter struct{ value *string }

func (f filter) Type() string   { return "string" }
func (f filter) String() string { return ptr.Deref(f.value, "") }

func (f filter) Set(text string) error {
	switch text = strings.TrimSpace(text); {
	case text == "":
		return errors.New("it is empty; give a value, or leave the flag out")
	case *f.value != "":
		return errors.New("give this flag only once")
	}
	*f.value = text
	return nil
}

// timeSpan is a flag that takes what a setting would.
type timeSpan struct{ value *time.Duration }

func (d timeSpan) Type() string { return "duration" }

func (d timeSpan) String() string {
	if ptr.Deref(d.value, 0) == 0 {
		return "0"
	}
	return d.value.String()
}

func (d timeSpan) Set(text string) (err error) {
	*d.value, err = config.ParseDuration(text)
	return err
}

// errVMAndNode keeps a VM that is on neither side of the node from seeming to be home.
var errVMAndNode = badInput(errors.New("name VMs or give --node, but not both"))
