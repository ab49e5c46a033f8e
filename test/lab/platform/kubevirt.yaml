apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {namespace: kubevirt, name: kubevirt}
spec: {}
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
