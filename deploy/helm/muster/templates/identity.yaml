{{- $name := include "muster.name" . }}
{{- if .Values.certManager.enabled -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "muster.metadata" (list . "coordinator") | nindent 2 }}
spec:
  secretName: {{ $name }}-coordinator
  commonName: coordinator
  uris: ["muster://coordinator/coordinator"]
  dnsNames:
    - coordinator.muster.internal
    - {{ include "muster.coordinatorHost" . }}
    - {{ $name }}-coordinator
    - localhost
    {{- range .Values.coordinator.sans }}
    - {{ quote . }}
    {{- end }}
  ipAddresses: [127.0.0.1]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    name: {{ include "muster.issuer" . }}
    kind: {{ .Values.certManager.issuer.kind }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "muster.metadata" (list . "admin") | nindent 2 }}
spec:
  secretName: {{ $name }}-admin
  commonName: admin
  uris: ["muster://admin/admin"]
  usages: [digital signature, client auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    name: {{ include "muster.issuer" . }}
    kind: {{ .Values.certManager.issuer.kind }}
{{- else -}}
# The coordinator's pod fills this in, so that no secret is in the chart or its manifests.
apiVersion: v1
kind: Secret
metadata: {{- include "muster.metadata" (list . "join") | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "muster.metadata" (list . "join") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "muster.metadata" (list . "join") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-join]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "muster.metadata" (list . "join") | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-join
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-join
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
