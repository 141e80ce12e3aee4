{{- $pools := include "flotilla.pools" . | fromJson }}
{{- range $name, $pool := $pools }}
{{- if and $pool.role $pool.networkPolicy }}
{{- $partners := list }}
{{- range $other, $its := $pools }}
{{- if and $its.role (eq $its.model $pool.model) }}
{{- $partners = append $partners (print "worker-" $other) }}
{{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "flotilla.name" $ }}-worker-{{ $name }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "flotilla.workerSelector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Every port, since those of a transfer are chosen when the engine starts.
    - from:
        - podSelector:
            matchLabels: {{- include "flotilla.selector" $ | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: {{ toJson $partners }}}
    # Gossip and links. Data-parallel ranks count up from the first port of each.
    - from:
        - podSelector:
            matchLabels: {{- include "flotilla.selector" $ | nindent 14 }}
      ports:
        - {port: 7946, endPort: 8099}
        - {port: 7946, endPort: 8099, protocol: UDP}
    - ports:
        - {port: 29001}
{{- end }}
{{- end }}
