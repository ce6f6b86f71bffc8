{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "stilltrue.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stilltrue.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s, scrapeTimeout: 10s}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "stilltrue.monitored" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stilltrue.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  stilltrue.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
