apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-descheduler
  labels:
    app.kubernetes.io/name: failback
rules:
# The descheduler itself. It watches the last three in a dry run.
- {apiGroups: [""], resources: [nodes, pods, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
# The plan.
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
- {apiGroups: [longhorn.io], resources: [nodes, volumes], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [kubevirts], verbs: [list]}
- apiGroups: [kubevirt.io]
  resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets]
  verbs: [get, list]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [virtualmachineinstancemigrations.kubevirt.io]
  verbs: [get]
# The moves. A delete cancels a migration.
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [get, list, watch, create, delete]}
- {apiGroups: [subresources.kubevirt.io], resources: [virtualmachines/restart], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
