apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: refexp
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: refexp}
  policyTypes: [Ingress, Egress]  # with no egress rule: a package needs no network
  ingress:
    - ports: [{port: http}]
      from:  # a labelled pod of this namespace, or any pod of a labelled namespace
        - podSelector:
            matchLabels: {refexp/client: "true"}
        - namespaceSelector:
            matchLabels: {refexp/client: "true"}
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {refexp/monitoring: "true"}
