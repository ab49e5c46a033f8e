apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {namespace: kubevirt, name: kubevirt}
status:
  observedKubeVirtVersion: v1.8.2
  targetKubeVirtVersion: v1.8.2
  conditions:
  - {type: Available, status: "True"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kubevirt, name: virt-handler}
spec:
  selector:
    matchLabels: {kubevirt.io: virt-handler}
  template:
    metadata:
      labels: {kubevirt.io: virt-handler}
    spec:
      nodeSelector: {node-role.kubernetes.io/worker: "true"}
      containers:
      - {name: main, image: simulated}
