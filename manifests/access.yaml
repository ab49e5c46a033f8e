# RBAC cannot say what a Job may contain, or which fields a patch may touch. These policies do: see docs/access.md.
# They take no parameters, which can go stale after a reinstall. The server's defaults are spelled out, so that
# a repeated apply changes nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: failback-jobs
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs], scope: Namespaced}
  matchConditions:
  - name: may-not-read-the-keys
    expression: >-
      !['failback-ca', 'failback-webhook-tls'].all(secret,
      authorizer.group('').resource('secrets').namespace(request.namespace).name(secret).check('get').allowed())
  # Its Jobs come from a template that failback-cronjobs protects.
  - name: not-the-cronjob-controller
    expression: >-
      !(request.userInfo.username in ['system:serviceaccount:kube-system:cronjob-controller', 'system:kube-controller-manager'])
  variables:
  - name: pod
    expression: dyn(object.spec.template.spec)
  - name: containers
    expression: variables.pod.containers + variables.pod.?initContainers.orValue([]) + variables.pod.?ephemeralContainers.orValue([])
  validations:
  - expression: object.metadata.name == 'failback-descheduler'
    reason: Forbidden
    message: only Job failback-descheduler may be created in failback's namespace; use `failback run`, or another namespace
  - expression: variables.pod.?serviceAccountName.orValue('') == 'failback-descheduler'
    reason: Forbidden
    message: the Job must run as ServiceAccount failback-descheduler; set that in PodTemplate failback-descheduler
  # The API server has already refused a volume, a source or a variable of two kinds.
  - expression: >-
      variables.pod.?volumes.orValue([]).all(v, has(v.configMap) || has(v.emptyDir) || has(v.downwardAPI) ||
      has(v.projected) && v.projected.?sources.orValue([]).all(s,
      has(s.configMap) || has(s.downwardAPI) || has(s.serviceAccountToken) || has(s.clusterTrustBundle)))
    reason: Forbidden
    message: the Job may have no volume that could hold a Secret; use configMap, emptyDir, downwardAPI, or projected without a Secret
  - expression: >-
      variables.containers.all(c, c.?envFrom.orValue([]).all(e, has(e.configMapRef)) &&
      c.?env.orValue([]).all(e, !has(e.valueFrom) ||
      has(e.valueFrom.fieldRef) || has(e.valueFrom.resourceFieldRef) || has(e.valueFrom.configMapKeyRef)))
    reason: Forbidden
    message: the Job may have no variable that could hold a Secret; use a value, a ConfigMap, fieldRef or resourceFieldRef
  # Pod Security refuses these too, but only while the namespace keeps its label.
  - expression: >-
      !variables.pod.?hostPID.orValue(false) && variables.containers.all(c,
      !c.?securityContext.?privileged.orValue(false) && size(c.?securityContext.?capabilities.?add.orValue([])) == 0)
    reason: Forbidden
    message: the Job may have no way to the Secrets on its node; remove hostPID, privileged and added capabilities
  - expression: object.spec.template.?metadata.?labels[?'app.kubernetes.io/component'].orValue('') != 'webhook'
    reason: Forbidden
    message: the Job's pod would get the webhook's requests; remove its label app.kubernetes.io/component=webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: failback-jobs
spec:
  policyName: failback-jobs
  validationActions: [Deny]
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: [failback-system]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: failback-cronjobs
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    # Admission sees every kind of patch, and a server-side apply, as one of these two.
    - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs], scope: Namespaced}
    - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [jobs], scope: Namespaced}
  matchConditions:
  - name: may-not-read-the-keys
    expression: >-
      !['failback-ca', 'failback-webhook-tls'].all(secret,
      authorizer.group('').resource('secrets').namespace(request.namespace).name(secret).check('get').allowed())
  - name: a-cronjob-or-by-boot-watch
    expression: >-
      request.kind.kind == 'CronJob' ||
      request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':failback-boot-watch'
  variables:
  - name: isJob
    expression: request.kind.kind == 'Job'
  - name: byWebhook
    expression: request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':failback-webhook'
  # For each part of the object, the fields that may differ. The server keeps those of the metadata.
  - name: free
    expression: >-
      {'spec': variables.isJob ? ['activeDeadlineSeconds'] : ['schedule', 'timeZone'],
      'metadata': ['generation', 'managedFields', 'resourceVersion']}
  - name: onlyFreeFieldsDiffer
    expression: >-
      request.operation == 'UPDATE' && variables.free.all(part,
      [dyn(object)[part], dyn(oldObject)[part]].all(fields, fields.all(field,
      field in variables.free[part] || dyn(object)[part][?field] == dyn(oldObject)[part][?field])))
  validations:
  - expression: variables.isJob || request.operation == 'UPDATE' && dyn(object).spec.jobTemplate == dyn(oldObject).spec.jobTemplate
    reason: Forbidden
    message: a jobTemplate in failback's namespace can reach its Secrets, so only someone who may read them may write one; ask an administrator
  - expression: "!variables.byWebhook || variables.onlyFreeFieldsDiffer"
    reason: Forbidden
    message: the webhook may change only the CronJob's schedule and timeZone; make other changes in your overlay
  - expression: >-
      !variables.isJob || variables.onlyFreeFieldsDiffer &&
      dyn(oldObject).spec.template.spec.?serviceAccountName.orValue('') == 'failback-boot-watch'
    reason: Forbidden
    message: boot-watch may change only activeDeadlineSeconds, and only of its own Jobs; make other changes in your overlay
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: failback-cronjobs
spec:
  policyName: failback-cronjobs
  validationActions: [Deny]
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: [failback-system]}
