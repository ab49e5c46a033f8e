# Beside failback-viewer, enough for the commands that act. They are bound to nobody: see docs/access.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: failback-operator
  namespace: failback-system
rules:
- {apiGroups: [batch], resources: [jobs], verbs: [create]}
- {apiGroups: [batch], resources: [jobs], resourceNames: [failback-descheduler], verbs: [delete]}
- {apiGroups: [""], resources: [podtemplates, serviceaccounts], resourceNames: [failback-descheduler], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [failback-config, failback-state, failback-policy, failback-homes]
  verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-operator
rules:
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  resourceNames: [failback-descheduler]
  verbs: [get]
# Only set-home needs this.
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstancereplicasets], verbs: [patch]}
