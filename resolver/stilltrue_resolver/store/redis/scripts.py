"""Loads the Lua scripts, and builds the commands that call them."""

from collections.abc import Sequence
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from .. import overdraft
from .pipelines import Command


class Script:
    """One of the files in `lua/`."""

    def __init__(self, name: str) -> None:
        source = files(__package__).joinpath("lua", f"{name}.lua").read_bytes()
        # The second is for an overdraft. A script that has flags already only reads.
        self._sources = source, source.replace(b"#!lua\n", b"#!lua flags=allow-oom\n", 1)
        self._hashes = [sha1(s, usedforsecurity=False).hexdigest().encode() for s in self._sources]

    @property
    def source(self) -> bytes:
        """The text to send for the current work."""
        return self._sources[overdraft.is_allowed()]

    @property
    def sha(self) -> bytes:
        """The hash by which Redis knows that text."""
        return self._hashes[overdraft.is_allowed()]


FOLLOW, COMMIT, CLAIM, SCAN = map(Script, ("follow", "commit", "claim", "scan"))


class Call(NamedTuple):
    """A script with its keys and arguments."""

    script: Script
    keys: Sequence[bytes]
    args: Sequence[bytes]

    def by_hash(self) -> Command:
        """Return the short command, which fails if Redis does not have the script."""
        return b"EVALSHA", self.script.sha, b"%d" % len(self.keys), *self.keys, *self.args

    def by_source(self) -> Command:
        """Return the command that carries the whole script."""
        return b"EVAL", self.script.source, b"%d" % len(self.keys), *self.keys, *self.args
