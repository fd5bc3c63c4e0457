apiVersion: apps/v1
kind: Deployment
metadata:
  name: partitioner
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: partitioner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: partitioner
    spec:
      containers:
        - name: tensortide
          args:
            - partitioner
            - --config=/etc/tensortide/config.toml
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "2", memory: 1Gi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: partitioner
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: partitioner}
  minReplicas: 2
  # The partitions that NAME.events is created with. Set it to those of all source topics.
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # After each change the open windows are read again, which itself takes CPU.
    scaleUp: {stabilizationWindowSeconds: 180}
    scaleDown: {stabilizationWindowSeconds: 900}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: partitioner
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: partitioner
