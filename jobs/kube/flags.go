package kube

import "flag"

// KubeVirt's clientset registers a global -v flag as it loads. A program that links failback's plugins, and
// registers klog's flags as most do, would panic on the clash. So that flag is taken out again.
func init() {
	kept := flag.NewFlagSet(flag.CommandLine.Name(), flag.CommandLine.ErrorHandling())
	kept.Usage = flag.CommandLine.Usage
	flag.VisitAll(func(f *flag.Flag) {
		if f.Name != "v" {
			kept.Var(f.Value, f.Name, f.Usage)
		}
	})
	flag.CommandLine = kept
}
