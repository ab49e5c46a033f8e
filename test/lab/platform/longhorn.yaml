apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodes.longhorn.io
spec:
  group: longhorn.io
  scope: Namespaced
  names: {kind: Node, plural: nodes, shortNames: [lhn]}
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumes.longhorn.io
spec:
  group: longhorn.io
  scope: Namespaced
  names: {kind: Volume, plural: volumes, shortNames: [lhv]}
  versions:
  - name: v1beta2
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: longhorn-system, name: longhorn-manager}
spec:
  selector:
    matchLabels: {app: longhorn-manager}
  template:
    metadata:
      labels: {app: longhorn-manager}
    spec:
      nodeSelector: {node-role.kubernetes.io/worker: "true"}
      containers:
      - {name: main, image: simulated}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: longhorn-system, name: longhorn-csi-plugin}
spec:
  selector:
    matchLabels: {app: longhorn-csi-plugin}
  template:
    metadata:
      labels: {app: longhorn-csi-plugin}
    spec:
      nodeSelector: {node-role.kubernetes.io/worker: "true"}
      containers:
      - {name: main, image: simulated}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: longhorn-system, name: engine-image-ei-1}
spec:
  selector:
    matchLabels: {app: engine-image-ei-1}
  template:
    metadata:
      labels: {app: engine-image-ei-1}
    spec:
      nodeSelector: {node-role.kubernetes.io/worker: "true"}
      containers:
      - {name: main, image: simulated}
