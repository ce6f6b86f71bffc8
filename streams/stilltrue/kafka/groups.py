"""What Kafka knows of the workers' two consumer groups."""

from aiokafka import errors

from ..settings import Settings
from .consumer import Partition
from .topics import admin

STATE, REQUESTS = "state", "requests"


async def committed(settings: Settings, group: str) -> dict[Partition, int]:
    async with admin(settings) as client:
        found = await client.list_consumer_group_offsets(settings.topic(group))
    return {tuple(partition): one.offset for partition, one in found.items()}


async def hosts(settings: Settings, group: str) -> list[str]:
    """The address of each member. One that has died stays until its session runs out."""
    async with admin(settings) as client:
        (reply,) = await client.describe_consumer_groups([settings.topic(group)])
        error, _, _, _, _, members, *_ = reply.groups[0]
        if error:
            raise errors.for_code(error)(settings.topic(group))
    return sorted(host.lstrip("/") for _, _, host, *_ in members)
