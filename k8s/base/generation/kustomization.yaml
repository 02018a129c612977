apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../endpoint]
nameSuffix: -generation
labels:
  - pairs: {app.kubernetes.io/component: generation}
    includeSelectors: true
