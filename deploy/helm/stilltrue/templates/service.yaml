apiVersion: v1
kind: Service
metadata:
  {{- include "stilltrue.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "stilltrue.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 6066, targetPort: http}
