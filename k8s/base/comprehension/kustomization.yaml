apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../endpoint]
nameSuffix: -comprehension
labels:
  - pairs: {app.kubernetes.io/component: comprehension}
    includeSelectors: true
