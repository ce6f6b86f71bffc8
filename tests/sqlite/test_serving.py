"""`stilltrue dev` on a file, and the commands that share it."""

import json
import signal
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from typer.testing import CliRunner

from stilltrue import StillTrue
from stilltrue.cli import app
from stilltrue.local import free_port
from tests.support.deployment import STILLTRUE
from tests.support.files import bytes_on_disk

TOKEN = "only-for-alice-0123456789"


@pytest.fixture
def url(address, monkeypatch):
    monkeypatch.setenv("STILLTRUE_HTTP_TOKENS", json.dumps({TOKEN: ["alice"]}))
    command = [*STILLTRUE, "dev", "--address", address, "--http", f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as dev:
        try:
            yield next(line for line in dev.stdout if "console" in line).split()[-1]
        finally:
            dev.send_signal(signal.SIGINT)
        assert (dev.stderr.read(), dev.wait()) == ("", 0)


def get(url, **headers):
    return urlopen(Request(url, headers={"Authorization": f"Bearer {TOKEN}", **headers}))


def next_event(stream):
    """Return the id and the notice of the next event that has one."""
    for line in stream:
        field, _, value = line.decode().strip().partition(": ")
        if field == "id":
            id = value
        elif field == "data":
            return id, json.loads(value)
    raise EOFError


def test_the_api_serves_a_file_that_others_write_too(url, address, path):
    assert b"<title>stilltrue" in get(url).read()
    assert json.load(get(f"{url}/v1/caller"))["embedded"] is True
    assert get(f"{url}/readyz").status == 200
    with pytest.raises(HTTPError, match="404"):
        get(f"{url}/v1/overview")

    with StillTrue(url, token=TOKEN) as over_http, StillTrue(address) as direct:
        for tenant in (direct.tenant("bob"), over_http.tenant("alice")):
            old = tenant.remember("Lives in Paris", fact="city")
            premises = tenant.recall([old], premises=True).premises
            tenant.conclude("Parisian", id="c", depends_on=premises)
        for name in ("bob", "alice"):
            direct.tenant(name).remember("Lives in Berlin", fact="city")
        assert over_http.tenant("alice").current([old])[0]["content"] == "Lives in Berlin"

        with get(f"{url}/v1/notices?start=earliest") as stream:
            id, notice = next_event(stream)
        assert (notice["tenant"], notice["status"]) == ("alice", "reopened")
        direct.tenant("bob").forget()
        assert over_http.tenant("alice").forget().connections == ["c"]
        assert b"Paris" not in bytes_on_disk(path)
        with get(f"{url}/v1/notices", **{"Last-Event-ID": id}) as stream:
            assert next_event(stream)[1]["status"] == "erased"
    assert b'stilltrue_applied_total{topic="connections"} 1' in get(f"{url}/metrics").read()


def test_commands_take_the_address_as_a_flag_or_a_variable(address):
    run = CliRunner().invoke
    assert run(app, ["put", "-t", "a", "--id", "m", "Paris", "--address", address]).exit_code == 0
    env = {"STILLTRUE_ADDRESS": address, "STILLTRUE_KAFKA": "memory://"}
    history = ["history", "-t", "a", "--id", "m"]
    assert "Paris" in run(app, history, env=env).stdout
    assert "Paris" not in run(app, [*history, "--kafka", "memory://"], env=env).stdout
