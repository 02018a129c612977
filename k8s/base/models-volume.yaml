# One folder a release. The deploy stage writes it, and the serving pods only read it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: refexp-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
