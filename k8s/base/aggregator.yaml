apiVersion: apps/v1
kind: Deployment
metadata:
  name: aggregator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: aggregator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: aggregator
    spec:
      containers:
        - name: tensortide
          args:
            - aggregator
            - --config=/etc/tensortide/config.toml
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "4", memory: 8Gi}
