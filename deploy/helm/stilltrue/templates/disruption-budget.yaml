apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stilltrue.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow # or an outage of Redis would block every node drain
  selector:
    matchLabels:
      {{- include "stilltrue.selector" . | nindent 6 }}
