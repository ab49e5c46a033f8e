// Package names holds the names by which failback's parts, its manifests and its users find each other.
package names

// Objects of an install.
const (
	DefaultNamespace = "failback-system"
	Config           = "failback-config"
	State            = "failback-state"
	Policy           = "failback-policy"
	Homes            = "failback-homes"
	Absences         = "failback-absences"
	// BootWatch names the CronJob, its Lease and its ServiceAccount.
	BootWatch = "failback-boot-watch"
	// Descheduler names the Job, its PodTemplate, ServiceAccount, ClusterRole and binding.
	Descheduler = "failback-descheduler"
	// Webhook names the Deployment, its Service, Certificate, ServiceAccount, Lease and webhook configurations.
	Webhook = "failback-webhook"
	// Viewer is the ClusterRole for people who may look.
	Viewer = "failback-viewer"
	// Operator names the Role and the ClusterRole for people who may act.
	Operator = "failback-operator"
)

// Labels and annotations that users set or see.
const (
	Enabled       = "vmfailback.io/enabled"
	Method        = "vmfailback.io/method"
	AllowDataLoss = "vmfailback.io/allow-data-loss"
	Hold          = "vmfailback.io/hold"
	Priority      = "vmfailback.io/priority"
	Stamped       = "vmfailback.io/stamped"
	Evict         = "descheduler.alpha.kubernetes.io/evict"
	PreferNoEvict = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
	ManagedBy     = "app.kubernetes.io/managed-by"
	ManagedByUs   = "failback"
	// Home is a key that people try, and that failback does not read.
	Home = "vmfailback.io/home"
	// Brakes is the annotation in which version 1 of failback-state held what stops restarts and delays Jobs.
	Brakes          = "vmfailback.io/brakes"
	ServesReturnsOf = "vmfailback.io/serves"
	// Pause is the annotation of failback-config that says what `failback pause` has interrupted.
	Pause = "vmfailback.io/pause"
	// Probe labels a dry run by which the Job asks whether the webhook steers. If it does, the value becomes ProbeAnswer.
	Probe       = "vmfailback.io/probe"
	ProbeAnswer = "steering"
)

// Environment variables that the manifests and the trigger give to failback's pods.
const (
	EnvNamespace = "FAILBACK_NAMESPACE"
	EnvPod       = "FAILBACK_POD"
	EnvNode      = "FAILBACK_NODE"
	EnvJob       = "FAILBACK_JOB"
	EnvJobUID    = "FAILBACK_JOB_UID"
	// EnvPolicy is a digest of the policy that a Job was made for.
	EnvPolicy  = "FAILBACK_POLICY_DIGEST"
	EnvTrigger = "FAILBACK_TRIGGER"
	// EnvRequest holds what `failback run` was asked for, as JSON.
	EnvRequest = "FAILBACK_REQUEST"
)

// FlagNarrowCache is the flag that spares the descheduler its cache of every pod.
const FlagNarrowCache = "narrow-cache"

// Kinds that own workloads.
const (
	KindVM         = "VirtualMachine"
	KindVMI        = "VirtualMachineInstance"
	KindVMIRS      = "VirtualMachineInstanceReplicaSet"
	KindReplicaSet = "ReplicaSet"
	KindPod        = "Pod"
)

// The descheduler plugins.
const (
	PluginFailback       = "KubevirtFailback"
	PluginMigrationAware = "KubevirtMigrationAware"
)
