{{- $models := include "flotilla.models" . | fromJson }}
{{- range $name, $pool := include "flotilla.pools" . | fromJson }}
{{- with $pool.autoscaling }}
{{- if .enabled }}
{{- if not (and $.Values.monitoring.serviceMonitor $.Values.monitoring.prometheusUrl) }}
{{- fail (printf "workers.%s.autoscaling needs monitoring.serviceMonitor=true and monitoring.prometheusUrl" $name) }}
{{- end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail (printf "workers.%s.autoscaling.minReplicas is over maxReplicas" $name) }}
{{- end }}
{{- $deployment := printf "%s-worker-%s" (include "flotilla.name" $) $name }}
{{- $job := printf "job=%q" (include "flotilla.job" $) }}
{{- $ours := printf `%s,engine=~"%s-.*"` $job $deployment }}
{{- /* A request need not name the only model, and then waits under no model_name. */}}
{{- $waiting := ternary $job (printf "%s,model_name=%q" $job $pool.model) (eq (len $models) 1) }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $deployment }}
  labels: {{- include "flotilla.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $deployment }}}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  pollingInterval: 5
  cooldownPeriod: {{ int .cooldownSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ min .cooldownSeconds 3600 }}}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ quote $.Values.monitoring.prometheusUrl }}
        threshold: {{ int .requestsPerWorker | quote }}
        # An empty answer means that the routers are not scraped, not that nobody asks.
        ignoreNullValues: "false"
        # The queue alone is empty in a pool that just keeps up, so running requests count too.
        # The last term is 1 if any has finished lately, since a short one can fall between two scrapes.
        query: >-
          sum(flotilla_requests_waiting{ {{- $waiting -}} })
          + (sum(flotilla_requests_in_flight{ {{- $ours -}} }) or vector(0))
          + (sum(rate(vllm:request_success_total{ {{- $ours -}} }[2m])) > bool 0 or vector(0))
{{- end }}
{{- end }}
{{- end }}
