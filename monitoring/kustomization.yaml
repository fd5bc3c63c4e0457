# Scraping and alerts for the Prometheus Operator, and the dashboards for Grafana's sidecar.
# Apply it once in each namespace: it covers every model there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - operator/pod-monitor.yaml
  - operator/rule.yaml
configMapGenerator:
  - name: tensortide-dashboards
    files:
      - tensortide-pipeline.json=dashboards/pipeline.json
      - tensortide-model.json=dashboards/model.json
      - tensortide-server.json=dashboards/server.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
