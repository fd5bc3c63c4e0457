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
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 10Gi}
