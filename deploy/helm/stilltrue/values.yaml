image:
  # Required. Build deploy/Dockerfile and push it where your cluster can pull it.
  repository: ""
  tag: "" # the chart's appVersion if empty
  pullSecrets: []

# Required: brokers, as host:port with commas between.
kafka: ""
prefix: stilltrue
partitions: 8
# Other settings that are no secret, such as STILLTRUE_FACT_KEY or STILLTRUE_KAFKA_TLS.
env: {}

# Required: the name of a Secret whose keys are settings. It needs STILLTRUE_REDIS and
# STILLTRUE_HTTP_TOKENS, and may have others, such as STILLTRUE_KAFKA_PASSWORD.
secret: ""
# A Secret of certificates, which is mounted at /etc/stilltrue.
filesSecret: ""
serviceAccount:
  name: "" # of one that exists; if empty, the chart makes one
  annotations: {} # of the one that it makes, such as eks.amazonaws.com/role-arn for MSK

replicas: 2 # unless keda.enabled
maxUnavailable: 1
processes: 1 # in each pod; multiply the resources below by this
resources:
  requests: {cpu: "1", memory: 512Mi} # a process uses one core
  limits: {memory: 1Gi}
podAnnotations: {}
nodeSelector: {}
tolerations: []

keda:
  enabled: false
  # The brokers as KEDA reaches them from its own namespace. If empty, `kafka`, with this
  # namespace added to each name that has no dot.
  kafka: ""
  minReplicas: 2
  maxReplicas: 8 # a process beyond `partitions` only serves HTTP and runs background jobs
  stateLag: 20000 # messages waiting, for each pod
  requestLag: 2000
  authenticationRef: "" # a TriggerAuthentication, if Kafka needs TLS or SASL

monitoring:
  podMonitor: false # these two need the Prometheus operator
  rules: false
  dashboard: false # a ConfigMap for Grafana's sidecar
  labels: {}
