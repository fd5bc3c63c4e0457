# What the Deployments have in common. The kustomization merges it into each.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-service
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensortide
          image: tensortide
          ports:
            - {name: metrics, containerPort: 9464}
          envFrom:
            - secretRef: {name: credentials, optional: true}
          # Each library would otherwise start a thread for every core of the node.
          env:
            - name: NUMBA_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: limits.cpu}}
            - name: POLARS_MAX_THREADS
              value: $(NUMBA_NUM_THREADS)
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tensortide, readOnly: true}
            - {name: certificates, mountPath: /etc/certificates, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: config}
        - name: certificates
          secret: {secretName: certificates, optional: true, defaultMode: 0440}
        - name: cache
          emptyDir: {sizeLimit: 1Gi}
        - name: tmp
          emptyDir: {}
