# All that the deploy stage needs: to read and patch these two Deployments.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: refexp-deployer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: refexp-deployer
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [refexp-comprehension, refexp-generation]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: refexp-deployer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: refexp-deployer}
subjects:
  - {kind: ServiceAccount, name: refexp-deployer}
