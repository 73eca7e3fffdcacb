# Three nodes with TLS, passwords and mutual TLS between peers. See docs/operations.md for the secrets.
apiVersion: v1
kind: Service
metadata:
  name: keelmq
spec:
  clusterIP: None
  # The nodes need each other to become ready.
  publishNotReadyAddresses: true
  selector: {app: keelmq}
  ports:
    - {name: kafka, port: 9093}
    - {name: peers, port: 9094}
    - {name: https, port: 9644}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keelmq
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: keelmq}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keelmq
spec:
  serviceName: keelmq
  replicas: 3
  # After an outage no node is ready before a majority runs. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: keelmq}}
  template:
    metadata:
      labels: {app: keelmq}
    spec:
      # The service's variables would begin with KEELMQ_, and pass for settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: {app: keelmq}}
      containers:
        - name: keelmq
          image: keelmq
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: DOMAIN, value: keelmq.$(NAMESPACE).svc}
          args:
            - serve
            - --data-dir=/var/lib/keelmq/data
            - --memory=2GiB
            - --listen=sasl_ssl://0.0.0.0:9093
            - --advertise=$(POD).$(DOMAIN):9093
            - --http=https://0.0.0.0:9644
            - --tls-cert=/etc/keelmq/clients/tls.crt
            - --tls-key=/etc/keelmq/clients/tls.key
            - --admin=admin
            - --admin-password-file=/etc/keelmq/admin/password
            - --peer-listen=0.0.0.0:9094
            - --peer-advertise=$(POD).$(DOMAIN):9094
            - --join=keelmq-0.$(DOMAIN):9094,keelmq-1.$(DOMAIN):9094,keelmq-2.$(DOMAIN):9094
            - --peer-tls-cert=/etc/keelmq/peers/tls.crt
            - --peer-tls-key=/etc/keelmq/peers/tls.key
            - --peer-tls-ca=/etc/keelmq/peers/ca.crt
          # With equal requests and limits, the static CPU policy gives it cores of its own.
          resources:
            requests: {cpu: "2", memory: 2560Mi}
            limits: {cpu: "2", memory: 2560Mi}
          readinessProbe:
            httpGet: {path: /ready, port: 9644, scheme: HTTPS}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/keelmq}
            - {name: clients, mountPath: /etc/keelmq/clients, readOnly: true}
            - {name: peers, mountPath: /etc/keelmq/peers, readOnly: true}
            - {name: admin, mountPath: /etc/keelmq/admin, readOnly: true}
      volumes:
        - {name: clients, secret: {secretName: keelmq-tls, defaultMode: 0440}}
        - {name: peers, secret: {secretName: keelmq-peer-tls, defaultMode: 0440}}
        - {name: admin, secret: {secretName: keelmq-admin, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 100Gi}}
