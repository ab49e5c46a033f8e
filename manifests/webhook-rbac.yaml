apiVersion: v1
kind: ServiceAccount
metadata:
  name: failback-webhook
  namespace: failback-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: failback-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: failback-webhook}
subjects:
- {kind: ServiceAccount, name: failback-webhook, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: failback-webhook
  namespace: failback-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: failback-webhook}
subjects:
- {kind: ServiceAccount, name: failback-webhook, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-webhook
rules:
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
# The record of homes.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstancereplicasets, kubevirts], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstancemigrations], verbs: [list]}
# The guard, which also gets VMIs.
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstancereplicasets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: failback-webhook
  namespace: failback-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config, failback-state], verbs: [list, watch]}
# The guard.
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-state], verbs: [get]}
# Admission policy failback-cronjobs limits the patch to the schedule.
- {apiGroups: [batch], resources: [cronjobs], resourceNames: [failback-boot-watch], verbs: [list, watch, patch]}
# The record of homes, and who keeps it. RBAC cannot limit a create to a name.
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-homes], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-absences], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [failback-webhook], verbs: [get, update]}
