{{- $name := include "muster.name" . }}
{{- $own := .Values.worker }}
{{- $models := and .Values.models.onWorkers .Values.models.volume -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "muster.metadata" (list . "worker") | nindent 2 }}
spec:
  serviceName: {{ $name }}-pods
  replicas: {{ $own.replicas }}
  # They start together. An upgrade still takes one at a time, and waits until it has its experts.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "muster.componentSelector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.componentSelector" (list . "worker") | nindent 8 }}
    spec:
      {{- include "muster.pod" (list . $own) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds 15 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muster.componentSelector" (list . "worker") | nindent 14 }}
      containers:
        - name: worker
          {{- include "muster.container" . | nindent 10 }}
          command: [muster-worker]
          args:
            - --http=0.0.0.0:7180
            - --listen=:7101
            - --coordinator={{ include "muster.coordinatorHost" . }}:7100
            - {{ ternary "--tls-dir=/tls" "--join=/join/token" .Values.certManager.enabled }}
            - --drain-timeout={{ $own.drainSeconds }}
            {{- if $own.allowRun }}
            - --allow-run
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # So that an expert's replicas go to different nodes, and not just different pods.
            - name: MUSTER_HOST_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: grpc, containerPort: 7101}
            - {name: http, containerPort: 7180}
          {{- include "muster.probes" . | nindent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            - {name: identity, mountPath: {{ ternary "/tls" "/join" .Values.certManager.enabled }}, readOnly: true}
            {{- if $models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $models }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        - name: identity
          {{- if .Values.certManager.enabled }}
          csi:
            driver: csi.cert-manager.io
            readOnly: true
            volumeAttributes:
              csi.cert-manager.io/issuer-name: {{ include "muster.issuer" . }}
              csi.cert-manager.io/issuer-kind: {{ .Values.certManager.issuer.kind }}
              csi.cert-manager.io/common-name: ${POD_NAME}
              csi.cert-manager.io/uri-sans: muster://worker/${POD_NAME}
              csi.cert-manager.io/dns-names: ${POD_NAME}.worker.muster.internal,worker.muster.internal
              csi.cert-manager.io/key-usages: digital signature,server auth,client auth
              csi.cert-manager.io/ca-file: ca.pem
              csi.cert-manager.io/certificate-file: cert.pem
              csi.cert-manager.io/privatekey-file: key.pem
              csi.cert-manager.io/fs-group: "10001"
          {{- else }}
          # The pod waits until the Secret has this key.
          secret:
            secretName: {{ $name }}-join
            defaultMode: 0440
            items: [{key: token, path: token}]
          {{- end }}
  {{- if $own.storage.enabled }}
  volumeClaimTemplates: {{- include "muster.claim" $own.storage | nindent 4 }}
  {{- else }}
        - {name: state, emptyDir: {sizeLimit: {{ $own.storage.size | quote }}}}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muster.metadata" (list . "worker") | nindent 2 }}
spec:
  maxUnavailable: {{ $own.maxUnavailable }}
  selector:
    matchLabels: {{- include "muster.componentSelector" (list . "worker") | nindent 6 }}
