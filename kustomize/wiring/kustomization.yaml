# List this folder under `transformers:` in the outermost overlay. Kustomize runs transformers after
# that overlay's namespace and patches, and components before them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- replacements.yaml
