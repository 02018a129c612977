apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: refexp
resources: [../../base]
images:
  - {name: refexp-serve, newName: refexp-serve, newTag: 0.1.0}  # where you pushed it
