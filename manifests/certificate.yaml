# A long-lived CA signs the serving certificate. A renewal then leaves the caBundle as it is, and the
# API server trusts both the old certificate and the new while the pods catch up.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: failback-selfsigned
  namespace: failback-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: failback-ca
  namespace: failback-system
spec:
  isCA: true
  commonName: failback-ca
  secretName: failback-ca
  duration: 87600h0m0s
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  issuerRef:
    name: failback-selfsigned
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: failback-ca
  namespace: failback-system
spec:
  ca:
    secretName: failback-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: failback-webhook
  namespace: failback-system
spec:
  secretName: failback-webhook-tls
  dnsNames:
  - failback-webhook.failback-system.svc
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  issuerRef:
    name: failback-ca
