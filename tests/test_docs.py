"""The manual's examples run and give what it says, and its reference pages are complete."""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from typer.main import get_command

from stilltrue.cli import app
from stilltrue.settings import Settings, variable
from stilltrue_resolver.store.memory import MemoryStore
from tests.support.rig import Rig

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/*/*.md"))]
TESTED_ELSEWHERE = [
    "docs/how-to/http.md",  # in tests/http, against a worker's API
    "docs/how-to/integrations.md",  # in tests/integrations, with the optional libraries
]
VARIABLES = {
    variable(name) for name in (*Settings.__struct_fields__, "address", "log_level", "cache")
}


def read(page):
    return (ROOT / page).read_text()


def pages_with(language):
    return [p for p in PAGES if f"```{language}\n" in read(p) and p not in TESTED_ELSEWHERE]


def table_rows(page):
    """Return the cells of each table row that starts with code, by that code."""
    rows = re.findall(r"^\| `([^`]+)` \|(.*)\|$", read(page), re.M)
    return {name: [cell.strip(" `") for cell in cells.split("|")] for name, cells in rows}


def commands(group):
    """Return the commands under a group, by their full names."""
    by_name = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            by_name |= {f"{name} {inner}": leaf for inner, leaf in commands(command).items()}
        else:
            by_name[name] = command
    return by_name


def blocks(page, language):
    """Return each fenced block as the word that follows its language, and its text."""
    fenced = re.findall(rf"^```{language} ?(\w*)\n(.*?)^```", read(page), re.M | re.S)
    assert fenced
    return fenced


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_python_on_a_page_runs(page, tmp_path):
    program = "\n".join(text for _, text in blocks(page, "python"))
    env = os.environ | {"STILLTRUE_KAFKA": "memory://"}
    process = subprocess.run(
        [sys.executable, "-c", program], env=env, cwd=tmp_path, capture_output=True
    )
    assert ((process.stdout + process.stderr).decode(), process.returncode) == ("", 0)


@pytest.mark.parametrize("page", pages_with("console"))
async def test_the_commands_on_a_page_print_what_it_shows(deployment, page):
    env = os.environ | deployment.env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    for _, session in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
            shell = await asyncio.create_subprocess_shell(
                command, env=env, stdout=asyncio.subprocess.PIPE
            )
            assert (await shell.communicate())[0].decode().split() == shown.split()


@pytest.mark.parametrize("page", ["docs/reference/messages.md", "docs/reference/episodes.md"])
async def test_the_messages_in_the_reference_give_what_it_shows(page):
    rig, last = Rig(MemoryStore()), None
    for role, text in blocks(page, "json"):
        if role in ("notice", "result"):
            assert json.loads(text).items() <= last.items()
            continue
        for message in map(json.loads, text.splitlines()):
            if role == "recalls":
                last = await rig.ask(message)
                assert last["status"] == "ok"
                assert last.get("connections", True)
            else:
                await rig.engine.apply([rig.decode(role, message)])
                await rig.drain()
                last = next(iter(rig.sent["results"] or rig.sent["reassessments"]), None)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    text = read(page)
    labels = dict(re.findall(r"^\[(\w+)\]: (.*)", text, re.M))
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", text)
    assert set(re.findall(r"\]\[(\w+)\]", prose)) == labels.keys()
    for link in [*re.findall(r"\]\((?!https?:)([^)]*)\)", text), *labels.values()]:
        target, _, anchor = link.partition("#")
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in read("README.md")] == []


def test_the_python_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "python_reference.py"))
    assert script["PAGE"].read_text() == script["render"](), "Run docs/python_reference.py."


def test_the_settings_page_lists_every_setting_with_its_default():
    rows = table_rows("docs/reference/settings.md")
    assert rows.keys() == VARIABLES
    for name, default in msgspec.structs.asdict(Settings()).items():
        _, listed, _ = rows[variable(name)]
        assert listed == ("" if default is None else str(default).lower()), name


def test_every_variable_that_the_manual_names_exists():
    assert set(re.findall(r"STILLTRUE_\w+", "\n".join(map(read, PAGES)))) == VARIABLES


def test_the_command_reference_lists_every_command():
    assert table_rows("docs/reference/cli.md").keys() == commands(get_command(app)).keys()
