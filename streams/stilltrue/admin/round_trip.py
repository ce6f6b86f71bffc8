"""Sends a write and a recall through Kafka, the workers and Redis, as a client does."""

from contextlib import suppress

from stilltrue_resolver import PROBE_TENANT, Unavailable

from ..client.session import Session
from ..client.tenant import AsyncTenant
from ..client.transport.kafka import KafkaTransport
from ..errors import NoAnswer, StillTrueError
from .servers import Servers

_CONTENT = "A test write."
_TIMEOUT_SECONDS = 20
_ATTEMPTS = 3  # another run may remove this one's record before it is recalled


async def write_and_recall(servers: Servers) -> None:
    """Raise `Unavailable` unless a new record can be recalled. Remove it from Redis afterwards."""
    transport = KafkaTransport(servers.settings, None)
    tenant = AsyncTenant(Session(servers.settings, transport, _TIMEOUT_SECONDS, None), PROBE_TENANT)
    try:
        for _ in range(_ATTEMPTS):
            record = await tenant.remember(_CONTENT)
            if any(hit.get("content") == _CONTENT for hit in await tenant.current([record["id"]])):
                return
        raise Unavailable("A test write was not recalled. See `stilltrue dead-letters list`.")
    except NoAnswer:
        raise Unavailable(
            f"A test write was not applied and recalled within {_TIMEOUT_SECONDS} s. "
            "See `stilltrue status`, and the workers' logs."
        ) from None
    except StillTrueError as error:
        raise Unavailable(f"A test write and recall failed: {error}") from None
    finally:
        await transport.close()
        with suppress(Unavailable):
            await servers.store.drop_tenant(PROBE_TENANT)
