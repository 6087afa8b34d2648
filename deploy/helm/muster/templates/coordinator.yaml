{{- $name := include "muster.name" . }}
{{- $own := .Values.coordinator }}
{{- $joins := not .Values.certManager.enabled -}}
apiVersion: v1
kind: Service
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  type: {{ $own.service.type }}
  selector: {{- include "muster.componentSelector" (list . "coordinator") | nindent 4 }}
  ports:
    - {name: grpc, port: 7100, targetPort: grpc}
    {{- with $own.service.extraPorts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  serviceName: {{ $name }}-pods
  replicas: 1
  # Otherwise a pod that is not ready would never be replaced by an upgrade.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "muster.componentSelector" (list . "coordinator") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "muster.componentSelector" (list . "coordinator") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: coordinator
    spec:
      {{- include "muster.pod" (list . $own) | nindent 6 }}
      {{- if $joins }}
      serviceAccountName: {{ $name }}-join
      {{- end }}
      terminationGracePeriodSeconds: {{ $own.terminationGracePeriodSeconds }}
      containers:
        - name: coordinator
          {{- include "muster.container" . | nindent 10 }}
          {{- if $own.maintenance }}
          command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
          {{- else }}
          command: [muster-coordinator]
          args:
            - --http=0.0.0.0:7180
            - --san={{ include "muster.coordinatorHost" . }}
            - --san={{ $name }}-coordinator
            {{- range $own.sans }}
            - {{ printf "--san=%s" . | quote }}
            {{- end }}
            - {{ ternary "--join-file=/join/token" "--tls-dir=/tls" $joins }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "muster.probes" . | nindent 10 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7100}
            - {name: http, containerPort: 7180}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.models.volume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if $joins }}
            - {name: join, mountPath: /join}
        # It alone has the service account's token, and it does not have the state.
        - name: publish-token
          {{- include "muster.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "files/publish-token.sh" | trim | nindent 14 }}
            - publish-token
            - /join/token
            - /account
            - /api/v1/namespaces/{{ .Release.Namespace }}/secrets/{{ $name }}-join
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: join, mountPath: /join, readOnly: true}
            - {name: account, mountPath: /account, readOnly: true}
            {{- else }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.models.volume }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- if $joins }}
        - {name: join, emptyDir: {medium: Memory}}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
        {{- else }}
        - name: tls
          secret:
            secretName: {{ $name }}-coordinator
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.pem}
              - {key: tls.crt, path: cert.pem}
              - {key: tls.key, path: key.pem}
        {{- end }}
  volumeClaimTemplates: {{- include "muster.claim" $own.storage | nindent 4 }}
