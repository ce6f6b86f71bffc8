"""Write to stilltrue with plain confluent-kafka: python confluent_producer.py TENANT FACT TEXT"""

import json
import os
import sys
from datetime import UTC, datetime
from uuid import uuid4

from confluent_kafka import KafkaException, Producer

tenant, fact, text = sys.argv[1:]
record = {
    "tenant": tenant,
    "id": str(uuid4()),
    "content": text,
    "metadata": {"fact_id": fact},
    "updated_at": datetime.now(UTC).isoformat(),  # required: dates decide, not the order of arrival
}


def delivered(error, message):
    if error:
        raise KafkaException(error)
    print(record["id"])


producer = Producer({"bootstrap.servers": os.environ.get("STILLTRUE_KAFKA", "127.0.0.1:9092")})
topic = f"{os.environ.get('STILLTRUE_PREFIX', 'stilltrue')}.writes"
producer.produce(topic, json.dumps(record), key=tenant, on_delivery=delivered)
if producer.flush(30):  # once Kafka has it, every later recall sees it
    sys.exit("Kafka did not take the write.")
