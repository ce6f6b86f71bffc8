"""Which tests share a process under `make test`, and which start first.

A pair of idle workers and their Kafka use a fifth of a core. So all the tests of a shared
deployment run in one process, and no other process has to start it.
"""

import pytest

# The groups that take longest start first, so that none is left to run alone at the end.
LONGEST = (
    "deployment",
    "served",
    "faults/test_rounds.py",
    "faults/",
    "kafka_server",
    "local/",
    "engine/",
)


def schedule(items):
    """Give each test its group for `--dist loadgroup`, and put the longest groups first."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: _rank(_group(item)))


def leaves_deployment(item, next_item):
    """Return whether this is the last test of a shared deployment's group."""
    group = _group(item)
    return group in ("deployment", "served") and next_item and _group(next_item) != group


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _group(item):
    """Return the shared fixture that a test needs, or else its file."""
    file = item.nodeid.partition("::")[0].removeprefix("tests/")
    if not item.get_closest_marker("kafka"):
        return file
    if file.startswith("http/"):
        return "served"
    if "deployment" in item.fixturenames or "kafka" in parameters_of(item).values():
        return "deployment"
    return "kafka_server" if "kafka_server" in item.fixturenames else file


def _rank(group):
    return next((n for n, start in enumerate(LONGEST) if group.startswith(start)), len(LONGEST))
