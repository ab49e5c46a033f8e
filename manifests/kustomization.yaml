apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: failback-system
labels:
- pairs:
    app.kubernetes.io/name: failback
resources:
- namespace.yaml
- config.yaml
- certificate.yaml
- webhook.yaml
- webhook-rbac.yaml
- admission.yaml
- access.yaml
- boot-watch.yaml
- boot-watch-rbac.yaml
- descheduler.yaml
- descheduler-clusterrole.yaml
- descheduler-rbac.yaml
- viewer-rbac.yaml
- operator-rbac.yaml
