# Looks after every namespace but the system's, by live migration only.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: failback-system
resources:
- ../../../manifests
patches:
- patch: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: failback-config
      namespace: failback-system
    data:
      kubernetes.vmi.deschedule.events: boot,ready,uncordon
      rememberHomes: "true"
      namespaces: "*"
transformers:
- ../../wiring
