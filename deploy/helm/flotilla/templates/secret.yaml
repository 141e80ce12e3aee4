{{- if not .Values.secret.existing }}
{{- $name := include "flotilla.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "flotilla.labels" . | nindent 4 }}
  annotations:
    # Clients hold the API keys, and workers outside the cluster the secret.
    helm.sh/resource-policy: keep
data:
  cluster-secret: {{ get $kept "cluster-secret" | default (randAlphaNum 48 | b64enc) | quote }}
  admin-key: {{ get $kept "admin-key" | default (randAlphaNum 48 | b64enc) | quote }}
  api-keys: {{ get $kept "api-keys" | default (printf "default: %s\n" (randAlphaNum 48) | b64enc) | quote }}
{{- end }}
