{{- $secret := required "`secret` must name a Secret with STILLTRUE_REDIS and STILLTRUE_HTTP_TOKENS." .Values.secret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stilltrue.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "stilltrue.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stilltrue.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | default (include "stilltrue.name" .) | quote }}
      automountServiceAccountToken: false
      # A Service named stilltrue-redis would otherwise add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stilltrue.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: "{{ required "`image.repository` must name an image built from deploy/Dockerfile." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args: [worker]
          envFrom:
            - secretRef: {name: {{ $secret | quote }}}
          env:
            - name: STILLTRUE_KAFKA
              value: {{ required "`kafka` must list the brokers." .Values.kafka | quote }}
            - name: STILLTRUE_PREFIX
              value: {{ .Values.prefix | quote }}
            - name: STILLTRUE_PARTITIONS
              value: {{ .Values.partitions | quote }}
            - name: STILLTRUE_PROCESSES
              value: {{ .Values.processes | quote }}
            - name: STILLTRUE_HTTP
              value: 0.0.0.0:6066
            {{- range $name := list "STILLTRUE_REDIS" "STILLTRUE_HTTP_TOKENS" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ $secret | quote }}, key: {{ $name }}}
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - name: {{ $name }}
              value: {{ $value | quote }}
            {{- end }}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # so that the Service stops sending before the worker stops listening
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp} # where several processes keep their metrics
            {{- if .Values.filesSecret }}
            - {name: files, mountPath: /etc/stilltrue, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- with .Values.filesSecret }}
        - name: files
          secret: {secretName: {{ quote . }}}
        {{- end }}
