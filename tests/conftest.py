"""Real servers, started once, and only for the tests that ask for them."""

from uuid import uuid4

import pytest

from stilltrue.local import KafkaServer, RedisServer, free_port


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    config = {"rdbcompression": "no"}
    with RedisServer(tmp_path_factory.mktemp("redis"), free_port(), config=config) as server:
        yield server


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    # Generated histories were "sent" years ago, and retention must not remove them mid-test.
    config = {"log.initial.task.delay.ms": "86400000"}
    with KafkaServer(tmp_path_factory.mktemp("kafka"), free_port(), config=config) as server:
        yield server


@pytest.fixture
def prefix():
    return f"t{uuid4().hex[:10]}"
