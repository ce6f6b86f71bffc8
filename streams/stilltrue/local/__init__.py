"""A real Kafka and a real Redis on loopback, with no Docker and no system Java."""

from stilltrue.local.errors import LocalError
from stilltrue.local.folders import default_data_dir
from stilltrue.local.kafka import KafkaServer
from stilltrue.local.ports import free_port
from stilltrue.local.redis import RedisServer
from stilltrue.local.stack import Stack

__all__ = ["KafkaServer", "LocalError", "RedisServer", "Stack", "default_data_dir", "free_port"]
