"""What is true: the rules, the engine that runs them, and the stores. Knows no Kafka."""
