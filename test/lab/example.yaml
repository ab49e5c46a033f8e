# A replica set for a lab by hand. It prefers node a, and can migrate.
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstanceReplicaSet
metadata: {namespace: apps, name: web}
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      domain:
        devices: {}
        resources:
          requests: {memory: 1Gi}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              matchExpressions:
              - {key: kubernetes.io/hostname, operator: In, values: [a]}
