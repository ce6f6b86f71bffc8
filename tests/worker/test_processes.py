"""`stilltrue worker --processes`: one address, right totals, and no process left behind."""

import json
import signal
from contextlib import suppress
from urllib.request import Request, urlopen

import psutil
from prometheus_client.parser import text_string_to_metric_families

from stilltrue.local import free_port
from tests.support.waiting import until

FACT = {"content": "Paris", "updated_at": "2026-01-01"}


def launch(own, folder, **env):
    """Start two processes, and return the supervisor and its address."""
    folder.mkdir()
    address = f"127.0.0.1:{free_port()}"
    env |= {"TMPDIR": folder, "STILLTRUE_EMBEDDING_MODEL": "off"}
    return own.launch("--processes", "2", "--http", address, **env), f"http://{address}"


def call(url, body=None):
    """Make one call on a new connection, which either process may accept."""
    data = body and json.dumps(body).encode()
    with urlopen(Request(url, data, {"Content-Type": "application/json"})) as response:
        return response.read().decode()


def is_ready(url):
    with suppress(OSError):
        return call(f"{url}/readyz")


def samples(url, name):
    families = text_string_to_metric_families(call(f"{url}/metrics"))
    return [s.value for family in families for s in family.samples if s.name == name]


def have_ended(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_alive, processes))


async def test_the_totals_outlast_a_process_and_none_outlasts_the_supervisor(own, tmp_path):
    supervisor, url = launch(own, tmp_path / "tmp")
    await until(lambda: is_ready(url))
    await own.listen()
    await until(lambda: own.groups_have(2))
    first, second = psutil.Process(supervisor.pid).children()
    for partition in range(own.partitions):
        await own.send("writes", {"tenant": "a", "id": partition, **FACT}, partition=partition)
    await until(lambda: samples(url, "stilltrue_applied_total") == [own.partitions])
    assert len(samples(url, "process_cpu_seconds_total")) == 2

    recall = {"tenant": "a", "candidates": [{"id": 1}]}
    for frozen in (first, second):  # so that the other one takes the call
        frozen.suspend()
        call(f"{url}/v1/current", recall)
        frozen.resume()
    assert json.loads(call(f"{url}/v1/overview"))["answered_here"] == 2

    first.kill()
    await until(lambda: is_ready(url) and supervisor.output().count('"started"') == 3)
    assert "replacing it" in supervisor.output()
    assert samples(url, "stilltrue_answered_total") == [2]
    assert samples(url, "stilltrue_applied_total") == [own.partitions]

    children = psutil.Process(supervisor.pid).children()
    assert len(children) == 2
    psutil.Process(supervisor.pid).kill()
    await until(lambda: have_ended(children))
    assert supervisor.output().count('"stopped"') == 2
    assert "Traceback" not in supervisor.output()
    assert not list((tmp_path / "tmp").iterdir())


async def test_a_signal_stops_every_process_even_during_an_outage(own, tmp_path):
    redis = f"redis://127.0.0.1:{free_port()}"
    supervisor, url = launch(own, tmp_path / "tmp", STILLTRUE_REDIS=redis)
    await until(lambda: supervisor.output().count('"waiting"') == 2)
    assert call(f"{url}/healthz")
    assert not is_ready(url)
    children = psutil.Process(supervisor.pid).children()
    for process in (psutil.Process(supervisor.pid), *children):  # as Ctrl-C does
        process.send_signal(signal.SIGINT)
    assert supervisor.wait(30)
    assert have_ended(children)
    assert "Traceback" not in supervisor.output()
    assert not list((tmp_path / "tmp").iterdir())


async def test_a_bad_setting_is_reported_once_and_ends_the_worker(own, tmp_path):
    supervisor, _ = launch(own, tmp_path / "tmp", STILLTRUE_HTTP_TOKENS="no JSON")
    await until(lambda: not supervisor.running)
    assert not supervisor.wait(0)
    assert supervisor.output().count("error: STILLTRUE_HTTP_TOKENS") == 1
