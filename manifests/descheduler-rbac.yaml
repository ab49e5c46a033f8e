apiVersion: v1
kind: ServiceAccount
metadata:
  name: failback-descheduler
  namespace: failback-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: failback-descheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: failback-descheduler}
subjects:
- {kind: ServiceAccount, name: failback-descheduler, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: failback-descheduler
  namespace: failback-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: failback-descheduler}
subjects:
- {kind: ServiceAccount, name: failback-descheduler, namespace: failback-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: failback-descheduler
  namespace: failback-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-state], verbs: [get, update]}
- {apiGroups: [batch], resources: [jobs], resourceNames: [failback-descheduler], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-homes], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [failback-webhook], verbs: [get]}
