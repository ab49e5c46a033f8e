apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: failback-wiring
replacements:
# The namespace, wherever kustomize does not know to look for it.
- source: {kind: Service, name: failback-webhook, fieldPath: metadata.namespace}
  targets:
  - select: {kind: Certificate, name: failback-webhook}
    fieldPaths: [spec.dnsNames.0]
    options: {delimiter: ., index: 1}
  - select: {group: admissionregistration.k8s.io, name: failback-webhook}
    fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
    options: {delimiter: /, index: 0}
  - select: {kind: ValidatingWebhookConfiguration, name: failback-webhook}
    fieldPaths: [webhooks.0.namespaceSelector.matchExpressions.0.values.0]
  - select: {kind: MutatingWebhookConfiguration, name: failback-webhook}
    fieldPaths: ["webhooks.[name=guard.vmfailback.io].matchConditions.[name=not-by-failback].expression"]
    options: {delimiter: ":", index: 2}
  - select: {kind: ValidatingAdmissionPolicyBinding, name: failback-jobs}
    fieldPaths: [spec.matchResources.namespaceSelector.matchExpressions.0.values.0]
  - select: {kind: ValidatingAdmissionPolicyBinding, name: failback-cronjobs}
    fieldPaths: [spec.matchResources.namespaceSelector.matchExpressions.0.values.0]
# The schedule, so that an apply and the webhook Deployment write the same CronJob.
- source: {kind: ConfigMap, name: failback-config, fieldPath: data.schedule}
  targets:
  - select: {kind: CronJob, name: failback-boot-watch}
    fieldPaths: [spec.schedule]
- source: {kind: ConfigMap, name: failback-config, fieldPath: data.timeZone}
  targets:
  - select: {kind: CronJob, name: failback-boot-watch}
    fieldPaths: [spec.timeZone]
