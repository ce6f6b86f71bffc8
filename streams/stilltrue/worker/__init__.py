"""The worker: a Faust app whose services move whole batches between Kafka and the engine."""

from .app import serve

__all__ = ["serve"]
