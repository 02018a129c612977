apiVersion: apps/v1
kind: Deployment
metadata:
  name: refexp
  labels: {app.kubernetes.io/name: refexp}
spec:
  # The autoscaler owns `replicas`, and the deploy stage owns the pods' refexp/release
  # annotation. Leaving both out lets this file be applied again without undoing either.
  progressDeadlineSeconds: 900
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}  # a release that cannot start takes no pod down
  selector:
    matchLabels: {app.kubernetes.io/name: refexp}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: refexp
        # Kubeflow's namespaces inject a sidecar, which could never get ready without egress.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: torchserve
          image: refexp-serve
          args:
            - --model=/models/$(RELEASE)
            - --endpoint=$(ENDPOINT)
            - --host=0.0.0.0
            - --port=8080
            - --management-port=8081
            - --metrics-port=8082
          env:
            - name: RELEASE
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['refexp/release']"}
            - name: ENDPOINT
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/component']"}
            - name: REFEXP_API_KEY
              valueFrom:
                secretKeyRef: {name: refexp-api-key, key: key}
            - name: OMP_NUM_THREADS  # or torch starts a thread for every core of the node
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 8082}
          startupProbe:
            httpGet: &worker-is-ready {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 120
          readinessProbe:
            httpGet: *worker-is-ready
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 2
          livenessProbe:  # TorchServe restarts a dead worker itself, so give it five minutes
            httpGet: *worker-is-ready
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 10
          lifecycle:
            preStop:  # stopping drops open requests, so first let the Service drain this pod
              exec:
                command: [sleep, "30"]
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 8Gi}  # room for a 120-megapixel image and a queue of large uploads
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: refexp-models, readOnly: true}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
