apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate
spec:
  # redis.expected_instances in the config has the same number.
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # The pause before the stop, timeouts.drain, and some slack.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tidegate
          image: tidegate
          ports:
            - { name: main, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          envFrom:
            - secretRef: { name: tidegate }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Neither probe depends on Redis, so an outage there takes no pod out of service.
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            initialDelaySeconds: 10
          lifecycle:
            # Lets the pod leave its Service before the listeners close.
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            # A whole folder, since a subPath would not get edits to reload.
            - { name: config, mountPath: /etc/tidegate, readOnly: true }
            - { name: state, mountPath: /var/lib/tidegate }
      volumes:
        - name: config
          configMap: { name: tidegate }
        - name: state
          emptyDir: {}
