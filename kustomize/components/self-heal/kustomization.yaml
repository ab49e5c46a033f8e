# Lets boot-watch restore the Job's ServiceAccount, ClusterRole and binding, and no others.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- rbac.yaml
patches:
- target: {kind: CronJob, name: failback-boot-watch}
  patch: |-
    - {op: add, path: /spec/jobTemplate/spec/template/spec/containers/0/args/-, value: --self-heal}
- target: {kind: Role, name: failback-boot-watch}
  patch: |-
    - op: add
      path: /rules/-
      value: {apiGroups: [""], resources: [serviceaccounts], resourceNames: [failback-descheduler], verbs: [create, patch]}
- target: {kind: ClusterRole, name: failback-boot-watch}
  patch: |-
    - op: add
      path: /rules/-
      value:
        apiGroups: [rbac.authorization.k8s.io]
        resources: [clusterroles, clusterrolebindings]
        resourceNames: [failback-descheduler]
        verbs: [create, patch]
replacements:
- source: {kind: ClusterRole, name: failback-descheduler, fieldPath: rules}
  targets:
  - select: {kind: ClusterRole, name: failback-self-heal}
    fieldPaths: [rules]
