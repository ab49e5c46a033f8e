# A VM with much that its copies must not share.
apiVersion: v1
kind: PersistentVolume
metadata: {name: accept-disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  nfs: {server: 127.0.0.1, path: /accept}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: accept-disk}
spec:
  volumeName: accept-disk
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: web}
spec:
  runStrategy: Halted
  template:
    metadata:
      labels: {app: web}
      annotations: {vmfailback.io/method: never}
    spec:
      domain:
        firmware: {uuid: 5d307ca9-b3ef-428c-8861-06e72d69f223}
        resources: {requests: {memory: 128Mi}}
        devices:
          disks: [{name: boot, disk: {bus: virtio}}]
          interfaces: [{name: default, masquerade: {}, macAddress: "02:00:00:00:00:01"}]
      networks: [{name: default, pod: {}}]
      volumes: [{name: boot, persistentVolumeClaim: {claimName: accept-disk}}]
