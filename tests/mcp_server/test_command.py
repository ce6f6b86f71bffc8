"""`stilltrue mcp`, started as the manual tells a client to start it."""

import json
import os
import sys

from mcp import Client, StdioServerParameters
from typer.testing import CliRunner

from stilltrue import AsyncStillTrue
from stilltrue.cli import app
from tests.test_docs import blocks


async def test_the_manuals_settings_start_a_server_on_a_file_in_the_data_folder(tmp_path):
    ((_, settings),) = blocks("docs/how-to/mcp.md", "json")
    arguments = json.loads(settings)["mcpServers"]["memory"]["args"]
    env = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path / "data")}
    command = StdioServerParameters(
        command=sys.executable, args=["-m", "stilltrue", *arguments], env=env
    )
    stray_output = []

    async def note(message):
        stray_output.append(message)  # the SDK passes on each line that is not the protocol's

    async with Client(command, message_handler=note) as client:
        await client.call_tool("remember", {"content": "Lebt in Köln", "fact": "city"})
        assert (await client.call_tool("forget", {})).is_error
    assert stray_output == []
    (path,) = tmp_path.rglob("memory.db*")
    async with AsyncStillTrue(f"sqlite:///{path}") as st:
        assert (await st.tenant("alice").get("city"))["content"] == "Lebt in Köln"


def test_a_file_that_cannot_be_used_stops_it_at_the_start(tmp_path):
    address = f"sqlite:///{tmp_path}/missing/memory.db"
    ended = CliRunner().invoke(app, ["mcp", "-t", "alice", "--address", address])
    assert (ended.exit_code, ended.stdout) == (1, "")
    assert "missing does not exist" in ended.stderr
