# Added to site.yaml, this makes VMs migrate when they are evicted.
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {namespace: kubevirt, name: kubevirt}
spec:
  configuration: {evictionStrategy: LiveMigrate}
