{{- $groups := dict "router" (list .Values.router.maxUnavailable (include "flotilla.routerSelector" .)) }}
{{- range $name, $pool := include "flotilla.pools" . | fromJson }}
{{- $_ := set $groups (print "worker-" $name) (list $pool.maxUnavailable (include "flotilla.workerSelector" (list $ $name))) }}
{{- end }}
{{- range $name, $group := $groups }}
{{- if not (kindIs "invalid" (first $group)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "flotilla.name" $ }}-{{ $name }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ toJson (first $group) }}
  # A pod that serves nothing must not hold up its node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- last $group | nindent 6 }}
{{- end }}
{{- end }}
