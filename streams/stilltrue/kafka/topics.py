"""The topics of a prefix: creating them, and how long they keep what they are sent."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stilltrue_resolver import RESULTS, Unavailable, Unusable

from ..settings import Settings
from . import connection
from .aiokafka_compat.clients import AdminClient
from .cluster import Cluster

STATE = ("writes", "connections", "changes", "episodes")  # the inputs, which change state
RECALLS = "recalls"
DEAD_LETTERS = "dead-letters"
REASSESSMENTS = "reassessments"
ALL = (*STATE, RECALLS, RESULTS, REASSESSMENTS, DEAD_LETTERS)

_DAY_MS = 24 * 3_600_000
MESSAGE_BYTES = 4_000_000  # room for an oversize message to arrive, and be refused by name
BROKER_TIME = ("message.timestamp.type", "LogAppendTime")
# The settings to leave out, in turn, where a managed Kafka keeps them to itself.
_LEFT_OUT = ((), ("segment.ms",), ("min.insync.replicas",), ("segment.ms", "min.insync.replicas"))
_CONFIG_REFUSED = (errors.InvalidConfigurationError, errors.PolicyViolationError)


async def create_missing(settings: Settings, cluster: Cluster) -> None:
    """Create those of the prefix's topics that do not exist."""
    names = [settings.topic(name) for name in ALL]
    brokers, topics, _ = await cluster.metadata(names)
    if len(topics) == len(names):
        return
    replicas = settings.replicas or min(3, brokers)
    if not 0 < replicas <= brokers:
        raise Unavailable(f"Too few brokers ({brokers}) are up to create the topics.")
    config = {
        "cleanup.policy": "delete",  # compaction would drop all but one message of a tenant
        "retention.ms": str(7 * _DAY_MS),
        "segment.ms": str(_DAY_MS),
        "max.message.bytes": str(MESSAGE_BYTES),
        "min.insync.replicas": str(max(1, replicas - 1)),
        BROKER_TIME[0]: BROKER_TIME[1],
    }
    missing = [name for name in names if name not in topics]
    async with admin(settings) as client:
        for left_out in _LEFT_OUT:
            asked = {name: value for name, value in config.items() if name not in left_out}
            new = [NewTopic(n, settings.partitions, replicas, topic_configs=asked) for n in missing]
            if not (refusals := await _create(client, new)):
                return
            missing = list(refusals)
    raise Unusable(refusals[missing[0]])


async def _create(client: Any, new: list[NewTopic]) -> dict[str, str]:
    """Create topics. Return a sentence for each whose settings Kafka refused, by its name."""
    refusals = {}
    for name, code, *reason in (await client.create_topics(new)).topic_errors:
        error = errors.for_code(code)
        if error.retriable or error is errors.InvalidReplicationFactorError:
            raise error(name)
        if code and error is not errors.TopicAlreadyExistsError:
            refusals[name] = f"Kafka refused to create {name}: {error.__name__} {reason}"
            if error not in _CONFIG_REFUSED:
                raise Unusable(refusals[name])
    return refusals


async def configs(
    settings: Settings, reply_topics: Iterable[str] | None = None
) -> dict[str, dict[str, str]]:
    """Return the settings of each topic that exists, reply topics included, by its full name.

    They are empty where this user may not read them. Unless `reply_topics` names them, finding
    the reply topics takes a list of all the cluster's topics, which may be long.
    """
    async with admin(settings) as client:
        if reply_topics is None:
            reply_topics = [n for n in await client.list_topics() if is_reply_topic(settings, n)]
        return await describe(client, [*map(settings.topic, ALL), *sorted(reply_topics)])


async def describe(client: Any, names: list[str]) -> dict[str, dict[str, str]]:
    """Return the settings that an admin client is shown for each of these topics that exists."""
    replies = await client.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    )
    return {
        name: {entry[0]: entry[1] for entry in entries if entry[1] is not None}
        for reply in replies
        for code, _, _, name, entries in reply.resources
        if code != errors.UnknownTopicOrPartitionError.errno
    }


def is_reply_topic(settings: Settings, name: str) -> bool:
    """Return whether this is a topic that a user made for `reply_to`."""
    return name.startswith(settings.topic(f"{RESULTS}."))


def has_broker_time(config: dict[str, str]) -> bool:
    """Return whether the broker, and not the producer, sets the topic's timestamps."""
    return BROKER_TIME in config.items()


def switch_command(settings: Settings, name: str) -> str:
    """Return the command with which an administrator puts a topic on the broker's clock."""
    return (
        f"kafka-configs.sh --bootstrap-server {settings.brokers[0]} --alter --topic {name} "
        f"--add-config {'='.join(BROKER_TIME)}"
    )


def kept_ms(config: dict[str, str]) -> int | None:
    """Return the longest that a message can stay in a topic; None if for ever, or unknown."""
    retention, segment = (int(config.get(name, -1)) for name in ("retention.ms", "segment.ms"))
    deletes = "delete" in config.get("cleanup.policy", "") and has_broker_time(config)
    return retention + segment if deletes and min(retention, segment) >= 0 else None


@asynccontextmanager
async def admin(settings: Settings) -> AsyncIterator[Any]:
    """Yield a connected admin client, whose errors are translated."""
    client = AdminClient(**connection.options(settings))
    try:
        async with connection.translate_errors():
            await client.start()
            yield client
    finally:
        await connection.close_promptly(client.close())
