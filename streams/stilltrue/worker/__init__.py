"""The worker: a Faust app whose services move whole batches between Kafka and the engine."""

from .app import serve
from .processes.supervisor import supervise

__all__ = ["serve", "supervise"]
