# One machine: Kafka, Redis and as many workers as you like.
#   export STILLTRUE_TOKEN=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up --build --scale worker=3
name: stilltrue

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data

  redis:
    image: redis:8
    restart: unless-stopped
    command: # docs/how-to/production.md explains these
      [
        redis-server,
        --appendonly, "yes",
        --save, "",
        --maxmemory-policy, noeviction,
        --hash-max-listpack-entries, "64",
        --hash-max-listpack-value, "1024",
        --auto-aof-rewrite-min-size, 1gb,
        --rdbcompression, "no",
      ]
    volumes:
      - redis:/data

  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    depends_on: [kafka, redis] # a worker waits for both by itself
    environment:
      STILLTRUE_KAFKA: kafka:9092
      STILLTRUE_REDIS: redis://redis:6379
      STILLTRUE_PROCESSES: ${STILLTRUE_PROCESSES:-1}
      STILLTRUE_HTTP: 0.0.0.0:6066
      STILLTRUE_HTTP_TOKENS: '{"${STILLTRUE_TOKEN:?set it to a secret of 16 or more characters}": "*"}'
    ports:
      - 127.0.0.1:6066-6073:6066 # each worker gets one; see `docker compose ps`
    read_only: true
    tmpfs: [/tmp] # where several processes keep their metrics
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s

volumes:
  kafka:
  redis:
