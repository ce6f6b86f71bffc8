"""The HTTP API and the console. Messages take the same readers, barrier and engine as in Kafka."""

from .host import Host
from .server import Server

__all__ = ["Host", "Server"]
