# docs/settings.md lists every key. Never set mode here or in an overlay: an apply would undo a pause.
apiVersion: v1
kind: ConfigMap
metadata:
  name: failback-config
  namespace: failback-system
data:
  schedule: "* * * * *"
  timeZone: UTC
