# Every webhook but the guard fails open, and no request matches two of them. Whatever has become of failback,
# a VMI is admitted within two seconds, and its pod within one.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: failback-webhook
  annotations:
    cert-manager.io/inject-ca-from: failback-system/failback-webhook
webhooks:
- name: stamp.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /stamp}
  namespaceSelector:
    matchExpressions:
    - {key: vmfailback.io/enabled, operator: NotIn, values: ["false"]}
  rules:
  - apiGroups: [kubevirt.io]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [virtualmachineinstances]
    scope: Namespaced
  - apiGroups: [kubevirt.io]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [virtualmachines, virtualmachineinstancereplicasets]
    scope: Namespaced
# A VMI has no status subresource, so KubeVirt updates it all the time. Only a change of annotations matters here.
- name: restamp.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /stamp}
  namespaceSelector:
    matchExpressions:
    - {key: vmfailback.io/enabled, operator: NotIn, values: ["false"]}
  rules:
  - apiGroups: [kubevirt.io]
    apiVersions: [v1]
    operations: [UPDATE]
    resources: [virtualmachineinstances]
    scope: Namespaced
  matchConditions:
  - name: annotations-changed
    expression: object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
- name: steer.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 1
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /steer}
  namespaceSelector:
    matchExpressions:
    - {key: vmfailback.io/enabled, operator: NotIn, values: ["false"]}
  objectSelector:
    matchLabels: {kubevirt.io: virt-launcher}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
# Before a restart that needs steering, the Job finds out by a dry run whether the hook above would answer.
- name: probe.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 1
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /probe}
  objectSelector:
    matchLabels: {vmfailback.io/probe: asked}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps], scope: Namespaced}
# The guard keeps other deschedulers from shutting down a stamped guest. It can fail closed, because no drain
# matches it. It mutates nothing, but must run before KubeVirt's validating hook acts on the eviction. It has no
# namespace selector, because a stamp outlasts its namespace's label until the next backfill.
- name: guard.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 10
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /guard}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: Namespaced}
  matchConditions:
  - name: of-a-launcher
    expression: request.?name.orValue('').startsWith('virt-launcher-')
  # Before v0.34, a descheduler shows only in its user name.
  - name: by-a-descheduler
    expression: >-
      object.?metadata.?annotations[?'requested-by'].orValue('') == 'sigs.k8s.io/descheduler' ||
      request.userInfo.?username.orValue('').contains('descheduler')
  - name: not-by-failback
    expression: request.userInfo.?username.orValue('') != 'system:serviceaccount:failback-system:failback-descheduler'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: failback-webhook
  annotations:
    cert-manager.io/inject-ca-from: failback-system/failback-webhook
webhooks:
- name: settings.vmfailback.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  clientConfig:
    service: {name: failback-webhook, namespace: failback-system, path: /settings}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: [failback-system]}
  rules:
  - apiGroups: [""]
    apiVersions: [v1]
    operations: [CREATE, UPDATE]
    resources: [configmaps]
    scope: Namespaced
  matchConditions:
  - name: is-the-settings
    expression: request.?name.orValue('') == 'failback-config'
