# One pool computes prompts and another decodes, and each scales by its own work. See docs/deploying.md.
#
#   helm install flotilla deploy/helm/flotilla --values deploy/helm/roles.yaml --set image=REGISTRY/flotilla:TAG
#
# The engine's image must have NIXL. Without KEDA, take out autoscaling and monitoring, and set each pool's replicas.
workers:
  prefill:
    model: Qwen/Qwen3-8B
    role: prefill
    autoscaling: {enabled: true, minReplicas: 1, maxReplicas: 4, promptTokensPerWorker: 4096}
  decode:
    model: Qwen/Qwen3-8B
    role: decode
    autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 12, requestsPerWorker: 32}

monitoring:
  serviceMonitor: true
  prometheusUrl: http://prometheus-operated.monitoring:9090
