apiVersion: apps/v1
kind: Deployment
metadata:
  name: both-endpoints
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: torchserve
          env:
            - {name: REFEXP_DEVICE, value: cuda}  # a missing driver is an error, not a slow pod
          resources:
            # A worker that feeds a GPU flat out keeps one core busy, which the autoscaler sees.
            requests: {cpu: "1", memory: 4Gi}
            limits: {nvidia.com/gpu: 1, memory: 8Gi}
