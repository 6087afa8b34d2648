{{- with .Values.networkPolicy }}
{{- if .enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "muster.metadata" (list $ "pods") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "muster.selector" $ | nindent 14 }}
        {{- with .clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      ports:
        - port: grpc
        {{- range $.Values.coordinator.service.extraPorts }}
        - port: {{ .targetPort | default .port }}
        {{- end }}
    {{- with .watchers }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: http
    {{- end }}
    {{- if $.Values.worker.allowRun }}
    # The members of a group listen for each other on any port.
    - from:
        - podSelector:
            matchLabels: {{- include "muster.componentSelector" (list $ "worker") | nindent 14 }}
    {{- end }}
{{- end }}
{{- end }}
