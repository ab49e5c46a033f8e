// Package manifests embeds the RBAC rules, so that self-heal and `failback check` use the very ones that are installed.
package manifests

import "embed"

// DeschedulerClusterRole is the Job's ClusterRole, as YAML.
//
//go:embed descheduler-clusterrole.yaml
var DeschedulerClusterRole []byte

// RBAC holds every Role and ClusterRole.
//
//go:embed *-rbac.yaml descheduler-clusterrole.yaml
var RBAC embed.FS
