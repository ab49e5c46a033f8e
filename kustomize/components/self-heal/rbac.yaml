# Kubernetes lets an account grant only the rights that it holds. Boot-watch gets a copy of the Job's,
# not the escalate verb, which would let it grant anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: failback-self-heal
  labels:
    app.kubernetes.io/name: failback
rules: []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: failback-self-heal
  labels:
    app.kubernetes.io/name: failback
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: failback-self-heal}
subjects:
- {kind: ServiceAccount, name: failback-boot-watch, namespace: failback-system}
