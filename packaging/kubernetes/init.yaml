# Founds the cluster on the first pod's volume. Apply it once, before keelmq.yaml. See docs/operations.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data-keelmq-0
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 100Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: keelmq-init
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: init
          image: keelmq
          args: [cluster, init, --data-dir, /var/lib/keelmq/data]
          volumeMounts: [{name: data, mountPath: /var/lib/keelmq}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data-keelmq-0}
