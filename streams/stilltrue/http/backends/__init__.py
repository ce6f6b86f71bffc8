"""What lies behind the API: Kafka and Redis, or one SQLite file."""
