"""Everything that speaks to Kafka, and every aiokafka workaround."""
