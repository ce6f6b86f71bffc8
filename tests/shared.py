"""The shared folder beside the repository, read in place. Tests skip where it is absent."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
CASE_FILES = ("cases/recall.jsonl", "cases/connections.jsonl")


def shared_file(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(_absent(name))
    return path


def cases():
    """One pytest param per worked case, with its file and line as id: `recall-07`."""
    params = []
    for name in CASE_FILES:
        path = SHARED / name
        if not path.exists():
            return [pytest.param(None, id="absent", marks=pytest.mark.skip(reason=_absent(name)))]
        with path.open(encoding="utf-8") as lines:
            params += [
                pytest.param(json.loads(line), id=f"{path.stem}-{number:02}")
                for number, line in enumerate(lines, 1)
                if line.strip()
            ]
    return params


def _absent(name):
    return f"needs {name} from the shared folder beside the repository"
