# For the Kubeflow pipeline only: datasets, the champion and downloaded models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: refexp-training
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
