"""The real servers that tests share, and the markers that say which tests need one.

A test is marked `kafka`, `redis`, `postgres` or `browser` by the fixtures that it requests. A test
that gets a server in another way, such as `request.getfixturevalue`, must be marked by hand.
`make test-fast` runs the tests that have none of these markers and are not marked `slow`.
"""

import gc
import os
import sys
from itertools import filterfalse
from uuid import uuid4

import pytest

from stilltrue.local import KafkaServer, RedisServer, free_port
from stilltrue.local.server import EmbeddedServer
from tests.support.deployment import Deployment
from tests.support.scheduling import leaves_deployment, parameters_of, schedule
from tests.support.seeds import seeds

os.environ.pop("STILLTRUE_ADDRESS", None)  # or some tests would write to the developer's own data
# Many images switch bytecode off. Each of hundreds of subprocesses would then compile the product.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The tests import large libraries, whose objects every full collection would go through again.
gc.set_threshold(50_000)
# A test's Kafka does too little to repay the JVM's optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")

MARKER_BY_FIXTURE = {
    "kafka_server": "kafka",
    "redis_server": "redis",
    "kafka": "kafka",  # tests/faults has servers of its own, which its tests may break
    "new_redis": "redis",
    "database": "postgres",
    "browser": "browser",
}
# These need no server, but take many seconds, or download a tool or a model on their first run.
SLOW_FIXTURES = {"helm", "compose", "model"}
SLOW_TESTS = (
    "tests/engine/test_properties.py",
    "tests/model/test_model.py::test_a_history_",
    "tests/model/test_model.py::test_histories_",
)
# Of the engine's tests, only these run on SQLite too, unless SEEDS asks for a longer run.
ALWAYS_ON_SQLITE = ("test_cases.py", "test_commits.py", "test_properties.py")
UNMARKED = "This test uses a server, so mark it `kafka`, `redis` or `postgres`."


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(config, items):
    """Mark each test by the fixtures that it requests, directly or through others."""
    if len(seeds(1)) == 1:
        items[:] = filterfalse(_is_for_longer_runs, items)
    for item in items:
        fixtures = set(item.fixturenames) - set(parameters_of(item))
        for fixture in fixtures & MARKER_BY_FIXTURE.keys():
            item.add_marker(MARKER_BY_FIXTURE[fixture])
        if fixtures & SLOW_FIXTURES or item.nodeid.startswith(SLOW_TESTS):
            item.add_marker("slow")
    if config.getoption("loadgroup", False):
        schedule(items)


def pytest_collection_finish():
    gc.freeze()


def _is_for_longer_runs(item):
    parameters = parameters_of(item)
    is_always_run = item.path.name in ALWAYS_ON_SQLITE and parameters.get("seed", 0) < 2
    return parameters.get("store") == "sqlite" and not is_always_run


def _has_server_marker(item):
    return any(marker.name in MARKER_BY_FIXTURE.values() for marker in item.iter_markers())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fail an unmarked test before it, or one of its fixtures, starts a server."""
    with pytest.MonkeyPatch.context() as patch:
        if not _has_server_marker(item):
            patch.setattr(EmbeddedServer, "launch", lambda _: pytest.fail(UNMARKED))
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Stop the shared servers after their group. pytest has no public way to end them early."""
    if item.get_closest_marker("xdist_group") and leaves_deployment(item, nextitem):
        item.session._setupstate.teardown_exact(None)


@pytest.fixture(autouse=True)
def _check_server_marker(request):
    """Fail an unmarked test that used a shared server which an earlier test had started."""
    yield
    if {"kafka_server", "redis_server", "deployment", "served"} & set(request.fixturenames):
        assert _has_server_marker(request.node), UNMARKED


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """A Redis that all tests share; each keeps to its own `prefix`."""
    config = {"rdbcompression": "no"}
    with RedisServer(tmp_path_factory.mktemp("redis"), free_port(), config=config) as server:
        yield server


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    """A Kafka that all tests share; each keeps to its own `prefix`."""
    with KafkaServer(tmp_path_factory.mktemp("kafka"), free_port()) as server:
        yield server


@pytest.fixture
def prefix():
    return f"t{uuid4().hex[:10]}"


@pytest.fixture(scope="session")
async def deployment(kafka_server, redis_server, tmp_path_factory):
    """Two workers that all tests share; each test keeps to a tenant of its own."""
    folder = tmp_path_factory.mktemp("deployment")
    deployment = Deployment(kafka_server.address, redis_server.url, "shared", folder)
    try:
        yield await deployment.start(workers=2)
        assert all(worker.running for worker in deployment.workers)
    finally:
        await deployment.close()


@pytest.fixture
async def own(kafka_server, redis_server, prefix, tmp_path):
    """A deployment for one test, not yet started."""
    deployment = Deployment(kafka_server.address, redis_server.url, prefix, tmp_path)
    yield deployment
    await deployment.close()


@pytest.fixture
def tenant():
    return f"tenant-{uuid4().hex[:10]}"
