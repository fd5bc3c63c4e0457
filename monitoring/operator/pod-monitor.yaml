apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tensortide
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tensortide
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
