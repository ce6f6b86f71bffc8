"""A Redis that persists its data and never evicts."""

from .cache import redis_program
from .ports import HOST
from .server import EmbeddedServer

DEFAULTS = {
    "bind": HOST,
    "appendonly": "yes",
    "save": "",
    "maxmemory-policy": "noeviction",
    "hash-max-listpack-entries": "64",  # with the next, this packs a small tenant's rows together
    "hash-max-listpack-value": "1024",
    "auto-aof-rewrite-min-size": "1gb",  # a rewrite takes a whole core, so this makes them rare
    "rdbcompression": "no",  # and this makes them shorter
}


class RedisServer(EmbeddedServer):
    """One Redis on loopback. `config` takes the names and values of redis.conf, unquoted."""

    name = "Redis"
    ready_line = "Ready to accept connections"

    @property
    def url(self) -> str:
        """The URL that a Redis client connects to."""
        return f"redis://{HOST}:{self.port}"

    def _prepare(self) -> list[str]:
        command = [str(redis_program())]
        for name, value in {**DEFAULTS, "port": str(self.port), **self.config}.items():
            command += [f"--{name}", value]
        return command
