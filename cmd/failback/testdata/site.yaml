# A snapshot in format v1. Later releases must read it as it is.
apiVersion: vmfailback.io/v1
kind: Snapshot
takenAt: "2030-01-15T12:00:00Z"
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: failback-system, name: failback-config}
data: {namespaces: apps, window: 0 6 * * *, windowDuration: 12h}
---
apiVersion: v1
kind: Node
metadata:
  name: a
  labels: {kubernetes.io/hostname: a}
status:
  allocatable: {memory: 8Gi, pods: "110"}
  conditions:
  - {type: Ready, status: "True", lastTransitionTime: "2030-01-15T11:00:00Z"}
---
apiVersion: v1
kind: Node
metadata:
  name: b
  labels: {kubernetes.io/hostname: b}
status:
  allocatable: {memory: 32Gi, pods: "110"}
  conditions:
  - {type: Ready, status: "True", lastTransitionTime: "2030-01-01T00:00:00Z"}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {namespace: apps, name: db}
spec:
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
          - {key: kubernetes.io/hostname, operator: In, values: [a]}
status:
  phase: Running
  nodeName: b
  conditions:
  - {type: LiveMigratable, status: "True"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: apps
  name: virt-launcher-db
  labels: {kubevirt.io: virt-launcher}
  annotations: {kubevirt.io/domain: db, descheduler.alpha.kubernetes.io/evict: "true"}
spec:
  nodeName: b
  containers:
  - name: compute
    resources:
      requests: {memory: 4Gi}
status: {phase: Running}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {namespace: apps, name: cam}
spec:
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
          - {key: kubernetes.io/hostname, operator: In, values: [a]}
status:
  phase: Running
  nodeName: b
  conditions:
  - {type: LiveMigratable, status: "False"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: apps
  name: virt-launcher-cam
  labels: {kubevirt.io: virt-launcher}
  annotations: {kubevirt.io/domain: cam, descheduler.alpha.kubernetes.io/evict: "true"}
spec:
  nodeName: b
  containers:
  - name: compute
    resources:
      requests: {memory: 1Gi}
status: {phase: Running}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {namespace: apps, name: lake}
spec:
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
          - {key: kubernetes.io/hostname, operator: In, values: [a]}
status:
  phase: Running
  nodeName: b
  conditions:
  - {type: LiveMigratable, status: "True"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: apps
  name: virt-launcher-lake
  labels: {kubevirt.io: virt-launcher}
  annotations: {kubevirt.io/domain: lake, descheduler.alpha.kubernetes.io/evict: "true"}
spec:
  nodeName: b
  containers:
  - name: compute
    resources:
      requests: {memory: 6Gi}
status: {phase: Running}
