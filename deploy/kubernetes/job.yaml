# The Dask operator starts a cluster, runs one fit on it and deletes the cluster.
# Change the image, the claim and the fit's arguments. The commands are in docs/deployment.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: daskpca
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: daskpca-data}
        - name: tls
          secret: {secretName: daskpca-tls, defaultMode: 288} # r--r-----
      containers:
        - name: fit
          image: &image registry.example.com/daskpca:0.3.0
          command: [daskpca, fit]
          args: [input.zarr, result.zarr, -k, "20", --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          # Left to itself, the operator sets this to a tcp:// address.
          env: &env
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://daskpca-scheduler:8786"}
          resources: &resources
            limits: {cpu: "2", memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tls, mountPath: /tls, readOnly: true}
      # The operator starts all pods at once, and a fit is planned for the workers that it finds.
      initContainers:
        - name: wait-for-workers
          image: *image
          command:
            - python
            - -c
            - from distributed import Client; Client(timeout=900).wait_for_workers(1, timeout=900)
          env: *env
          resources: *resources
          securityContext: *container-security
          volumeMounts: *mounts

  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {path: /health, port: http-dashboard}
              resources: *resources
              securityContext: *container-security
              volumeMounts: *mounts
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: daskpca
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}

      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [dask, worker, --name, $(DASK_WORKER_NAME)]
              env: *env
              # A worker takes its thread count and memory limit from these.
              resources:
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *container-security
              volumeMounts: *mounts
