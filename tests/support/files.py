"""Looks at a SQLite file from outside."""

import subprocess


def bytes_on_disk(path):
    """Return the bytes of the file and its journal.

    Another process reads them, since closing the file in this one would drop SQLite's locks.
    """
    return subprocess.check_output(["cat", *path.parent.glob(f"{path.name}*")])
