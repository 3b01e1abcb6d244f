# The dashboard has no login, so the job's pods accept connections from each other alone.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskpca
spec:
  podSelector: &own-pods
    matchLabels:
      dask.org/cluster-name: daskpca
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own-pods
