package main

import (
	"fmt"
	"slices"

	"vmfailback.io/failback/jobs/model/names"
	"vmfailback.io/failback/jobs/model/snapshot"
	"vmfailback.io/failback/jobs/model/state"
)

// pick returns the VMs in scope that some arguments name, or with none all in the namespace. "" is every namespace.
func pick(s *snapshot.Snapshot, namespace string, args []string) (picked []snapshot.Placement, err error) {
	if err := checkNamespace(s, namespace); err != nil {
		return nil, err
	}
	all := slices.DeleteFunc(slices.Clone(s.Placements), func(p snapshot.Placement) bool { return namespace != "" && p.Namespace != namespace })
	if len(args) == 0 {
		return all, nil
	}
	for _, arg := range args {
		kind, name, err := splitTarget(arg)
		if err != nil {
			return nil, badInput(err)
		}
		found := slices.DeleteFunc(slices.Clone(all), func(p snapshot.Placement) bool { return !p.Is(state.Target{Kind: kind, Name: name}) })
		switch {
		case len(found) > 0:
			picked = append(picked, found...)
		case !s.InScope(namespace):
			return nil, badInput(fmt.Errorf("failback does not look after namespace %s; give another with -n, or label it %s=true", namespace, names.Enabled))
		default:
			return nil, badInput(fmt.Errorf("there is no VM %q in namespace %s, or it is not running; `failback status --homes` lists them all", arg, namespace))
		}
	}
	return picked, nil
}

// checkNamespace keeps a mistyped namespace from passing for one where all is well.
func checkNamespace(s *snapshot.Snapshot, namespace string) error {
	if namespace == "" || s.Namespaces[namespace] != nil || len(s.Namespaces) == 0 {
		return nil
	}
	return badInput(fmt.Errorf("there is no namespace %q; `kubectl get namespaces` lists the names", namespace))
}
