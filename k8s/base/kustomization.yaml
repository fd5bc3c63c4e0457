# One model's services. An overlay gives them a name prefix, an image and the ConfigMap `config`,
# and may add the Secrets `credentials` (environment variables) and `certificates` (files).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - partitioner.yaml
  - worker.yaml
  - aggregator.yaml
  - server.yaml
patches:
  - path: common.yaml
    target: {kind: Deployment}
labels:
  - pairs: {app.kubernetes.io/name: tensortide}
    includeSelectors: true
