# For LF Edge EVE, whose VMs cannot migrate and whose native containers have homes too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: failback-system
resources:
- ../../../manifests
components:
- ../../components/self-heal
patches:
- patch: |-
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: failback-config
      namespace: failback-system
    data:
      kubernetes.vmi.deschedule.events: boot
      namespaces: eve-kube-app
      method: migrate-or-restart
      includePods: "true"
transformers:
- ../../wiring
