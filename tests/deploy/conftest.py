"""The files in deploy/ are checked by their own tools."""

import os
import platform
import shutil
import subprocess

import pytest

from stilltrue.local.cache import fill
from stilltrue.local.download import fetch_program
from stilltrue.local.folders import cache_dir


def _tool(package, version, program):
    home = cache_dir() / f"{package}-{version}-{platform.machine()}"
    fill(home, package, lambda staging: fetch_program(package, f"{package} {version}.*", staging))

    return _runner(home / "bin" / program)


def _runner(program):
    def run(*arguments, succeeds=True, stdin=None, **env):
        env = {name: value for name, value in os.environ.items() if "STILLTRUE" not in name} | env
        command = [program, *arguments]
        ended = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env)
        assert (ended.returncode == 0) == succeeds, ended.stdout + ended.stderr
        return ended.stdout if succeeds else ended.stderr

    return run


@pytest.fixture(scope="session")
def helm():
    return _tool("kubernetes-helm", "4", "helm")


@pytest.fixture(scope="session")
def promtool():
    """conda-forge's Prometheus comes without it."""
    return _runner(shutil.which("promtool") or pytest.skip("needs promtool on PATH"))


@pytest.fixture(scope="session")
def compose():
    return _tool("docker-compose", "5", "docker-compose")
