apiVersion: v1
kind: Service
metadata:
  name: refexp
  labels: {app.kubernetes.io/name: refexp}
spec:
  selector: {app.kubernetes.io/name: refexp}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: metrics, port: 8082, targetPort: metrics}
