# Enough for status, plan, history, wait and snapshot. It is bound to nobody: see docs/access.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-viewer
rules:
- {apiGroups: [""], resources: [nodes, pods, namespaces, resourcequotas, limitranges, events], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config, failback-state, failback-homes, failback-absences], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], resourceNames: [failback-descheduler], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [failback-webhook], verbs: [get]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [failback-webhook], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets], verbs: [get, list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list]}
- {apiGroups: [longhorn.io], resources: [nodes, volumes, replicas], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [kubevirts, virtualmachineinstancemigrations], verbs: [list]}
- apiGroups: [kubevirt.io]
  resources: [virtualmachines, virtualmachineinstances, virtualmachineinstancereplicasets]
  verbs: [get, list]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [virtualmachineinstancemigrations.kubevirt.io]
  verbs: [get]
