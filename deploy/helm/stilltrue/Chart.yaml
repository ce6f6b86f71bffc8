apiVersion: v2
name: stilltrue
description: Workers for stilltrue. Kafka and Redis are yours to bring.
type: application
version: 0.1.0
appVersion: 0.1.0.dev0
