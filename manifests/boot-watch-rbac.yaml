apiVersion: v1
kind: ServiceAccount
metadata:
  name: failback-boot-watch
  namespace: failback-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: failback-boot-watch
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: failback-boot-watch}
subjects:
- {kind: ServiceAccount, name: failback-boot-watch, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: failback-boot-watch
  namespace: failback-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: failback-boot-watch}
subjects:
- {kind: ServiceAccount, name: failback-boot-watch, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-boot-watch
rules:
# The gates. Watches wake a waiting run.
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list, watch]}
- {apiGroups: [longhorn.io], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
# The plan.
- {apiGroups: [""], resources: [namespaces, resourcequotas, limitranges], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list]}
- {apiGroups: [longhorn.io], resources: [volumes], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [list]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [virtualmachineinstancemigrations.kubevirt.io]
  verbs: [get]
# The plan and the backfill.
- apiGroups: [kubevirt.io]
  resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets]
  verbs: [get, list, patch]
- {apiGroups: [""], resources: [events], verbs: [create]}
# The check before a Job.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  resourceNames: [failback-descheduler]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: failback-boot-watch
  namespace: failback-system
rules:
# To end a pause whose time is up.
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config], verbs: [update]}
# RBAC cannot limit a create to a name.
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config], verbs: [get, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-state, failback-policy], verbs: [get, update]}
- {apiGroups: [""], resources: [podtemplates, serviceaccounts], resourceNames: [failback-descheduler], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [create]}
- {apiGroups: [batch], resources: [jobs], resourceNames: [failback-descheduler], verbs: [get, watch, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [failback-boot-watch], verbs: [get, update]}
# To extend its own Job, whose name is generated. Admission policy failback-cronjobs limits the patch to the deadline.
- {apiGroups: [batch], resources: [jobs], verbs: [patch]}
# The record of homes, and whether it is being kept.
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-homes], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [failback-webhook], verbs: [get]}
# To say why the Job cannot start.
- {apiGroups: [""], resources: [events], verbs: [list]}
# To see whether the Lease's holder has ended.
- {apiGroups: [""], resources: [pods], verbs: [get]}
