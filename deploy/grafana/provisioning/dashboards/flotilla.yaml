apiVersion: 1
providers:
  - name: flotilla
    type: file
    options: {path: /etc/grafana/dashboards}
