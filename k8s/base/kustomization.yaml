apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - comprehension
  - generation
  - models-volume.yaml
  - network-policy.yaml
  - deployer.yaml
