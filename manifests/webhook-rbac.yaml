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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: failback-webhook
  namespace: failback-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [failback-config, failback-state], verbs: [list, watch]}
- {apiGroups: [batch], resources: [cronjobs], resourceNames: [failback-boot-watch], verbs: [list, watch, patch]}
