# Copy this folder for each model.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tensortide
namePrefix: clicks-
resources:
  - ../../base
labels:
  - pairs: {app.kubernetes.io/instance: clicks}
    includeSelectors: true
images:
  - name: tensortide
    newName: registry.example.com/tensortide
    newTag: 0.1.0
configMapGenerator:
  - name: config
    files: [config.toml]
secretGenerator:
  # Copy credentials.env.example to this name, which git ignores.
  - name: credentials
    envs: [credentials.env]
  # For a private CA or client certificates. They appear under /etc/certificates.
  # - name: certificates
  #   files: [ca.pem]
