"""Tells from a client's address where its data is."""

import os
from pathlib import Path

from ...errors import BadSettings
from ...settings import variable

MEMORY = "memory://"
SQLITE = "sqlite:///"
HTTP = ("http://", "https://")


def choose(address: str | None, kafka: str | None) -> str:
    """Return the address to use, which is empty for the default brokers. Arguments come first."""
    in_environment = (os.getenv(variable(name), "").strip() for name in ("address", "kafka"))
    return next(filter(None, (address, kafka, *in_environment)), "")


def is_url(address: str) -> bool:
    """Return whether an address is anything but a list of brokers."""
    return address == MEMORY or address.startswith(("sqlite:", *HTTP))


def sqlite_path(address: str) -> Path | None:
    """Return the file that a `sqlite:///` address names, or None for any other address."""
    if not address.startswith("sqlite:"):
        return None
    name = address.removeprefix(SQLITE)
    if name in (address, "", ":memory:") or "\0" in name:
        raise BadSettings(
            f"Name a file, as in {SQLITE}memory.db, or {SQLITE}/var/lib/memory.db for an absolute "
            f"path. {MEMORY} needs no file."
        )
    return Path(name).expanduser().resolve()  # now, since the program may change its directory
