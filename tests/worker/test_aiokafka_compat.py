"""The private names of aiokafka that stilltrue relies on, and what it must leave alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.client import AIOKafkaClient
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer import fetcher, subscription_state
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.record import default_records

from stilltrue.kafka import aiokafka_compat, topics
from stilltrue.kafka.consumer import Consumer, flatten
from stilltrue.settings import Settings

COMPAT = Path(aiokafka_compat.__file__).parent
NAMES = [
    (AIOKafkaClient, "_get_conn"),
    (AIOKafkaClient, "_metadata_update"),
    (AIOKafkaClient, "_topics"),
    (ClusterMetadata, "_brokers"),
    (AIOKafkaConnection, "_writer"),
    (AIOKafkaAdminClient, "_client"),
    (AIOKafkaConsumer, "_client"),
    (AIOKafkaConsumer, "_coordinator"),
    (AIOKafkaConsumer, "_fetcher"),
    (AIOKafkaConsumer, "_subscription"),
    (GroupCoordinator, "coordinator_id"),
    (GroupCoordinator, "fetch_committed_offsets"),
    (GroupCoordinator, "_do_commit_offsets"),
    (subscription_state.SubscriptionState, "subscription"),
    (subscription_state.Subscription, "assignment"),
    (subscription_state.Assignment, "_tp_state"),
    (subscription_state.TopicPartitionState, "has_valid_position"),
    (subscription_state.TopicPartitionState, "position"),
    (subscription_state.TopicPartitionState, "paused"),
    (subscription_state.TopicPartitionState, "consumed_to"),
    (subscription_state.TopicPartitionState, "await_reset"),
    (fetcher.Fetcher, "fetched_records"),
    (fetcher.Fetcher, "seek_to"),
    (fetcher.Fetcher, "_client"),
    (fetcher.Fetcher, "_closed"),
    (fetcher.Fetcher, "_create_fetch_waiter"),
    (fetcher.Fetcher, "_default_reset_strategy"),
    (fetcher.Fetcher, "_fetch_max_wait_ms"),
    (fetcher.Fetcher, "_fetch_waiters"),
    (fetcher.Fetcher, "_get_actions_per_node"),
    (fetcher.Fetcher, "_notify"),
    (fetcher.Fetcher, "_records"),
    (fetcher.Fetcher, "_subscriptions"),
    (fetcher.Fetcher, "_update_fetch_positions"),
    (fetcher.Fetcher, "_wait_consume_future"),
    (fetcher.PartitionRecords, "next_fetch_offset"),
    (fetcher.PartitionRecords, "_consumer_record"),
    (fetcher.PartitionRecords, "_records_iterator"),
    (default_records, "_DefaultRecordBatchPy"),
    (default_records._DefaultRecordBatchPy, "_buffer"),
]

# Records every attribute of aiokafka's modules and classes, runs some code, and compares.
SNAPSHOT = """
import importlib, pkgutil, sys
import aiokafka

for module in pkgutil.walk_packages(aiokafka.__path__, "aiokafka."):
    importlib.import_module(module.name)

def attributes():
    modules = [m for name, m in sys.modules.items() if name.split(".")[0] == "aiokafka"]
    classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
    owners = modules + [c for c in classes if c.__module__.startswith("aiokafka")]
    return {(o.__name__, id(o), name): v for o in owners for name, v in vars(o).items()}

before = attributes()
exec(sys.argv[1])
after = attributes()
for key in before.keys() | after.keys():
    if before.get(key) is not after.get(key):
        print(f"{key[0]}.{key[2]}")
"""


def changed_by(code):
    """Return the attributes of aiokafka that the code changes, in a process of its own."""
    return subprocess.check_output([sys.executable, "-c", SNAPSHOT, code], text=True).split()


@pytest.mark.parametrize(
    ("owner", "name"), NAMES, ids=lambda value: getattr(value, "__name__", value)
)
def test_aiokafka_still_has_the_name(owner, name):
    assert hasattr(owner, name) or name in owner.__init__.__code__.co_names


def test_every_private_name_that_is_used_is_listed():
    unlisted = set()
    for path in COMPAT.glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        on_self = [node for node in attributes if getattr(node.value, "id", None) == "self"]
        own = {node.attr for node in on_self if isinstance(node.ctx, ast.Store)}
        definitions = (ast.FunctionDef, ast.AsyncFunctionDef)
        inherited = {n.attr for n in attributes if isinstance(n.value, ast.Call)}  # from `super()`
        own |= {node.name for node in nodes if isinstance(node, definitions)} - inherited
        used = {node.attr for node in attributes}
        used |= {node.name for node in nodes if isinstance(node, ast.alias)}
        unlisted |= {name for name in used - own if name[0] == "_" and name[1] != "_"}
    assert unlisted - {name for _, name in NAMES} == set()


def test_importing_the_client_leaves_aiokafka_alone():
    assert changed_by("import stilltrue, stilltrue.client.transport.kafka") == []


def test_using_the_client_leaves_aiokafka_alone(deployment, tenant):
    code = f"""
from stilltrue import StillTrue
with StillTrue({deployment.kafka!r}, prefix={deployment.prefix!r}) as st:
    st.tenant({tenant!r}).remember_all([dict(id="m", content="text")])
    assert st.tenant({tenant!r}).history(id="m")
"""
    assert changed_by(code) == []


def test_a_patch_would_be_seen_as_a_change():
    assert changed_by("aiokafka.AIOKafkaConsumer.getmany = None") == ["AIOKafkaConsumer.getmany"]


async def test_a_poll_of_compressed_batches_is_bounded_in_bytes(own, monkeypatch):
    monkeypatch.setattr("stilltrue.kafka.aiokafka_compat.fetcher.POLL_BYTES", 250_000)
    settings = Settings(kafka=own.kafka, prefix=own.prefix)
    async with topics.admin(settings) as admin:
        await admin.create_topics([NewTopic(own.topic("writes"), 2, 1)])
    own.producer = await own.new_producer(compression_type="gzip", max_batch_size=1_000_000)
    values = [b"%06d" % n + b"x" * 100_000 for n in range(40)]
    await own.send("writes", *values)
    consumer, polls = Consumer(settings), []
    await consumer.start_at({(own.topic("writes"), n): 0 for n in range(2)})
    try:
        while sum(map(len, polls)) < len(values):
            polls.append([record.value for _, record in flatten(await consumer.poll(5_000))])
    finally:
        await consumer.close()
    assert max(map(len, polls)) == 3
    assert sorted(value for poll in polls for value in poll) == values
