"""The program that each of a worker's processes runs. It cannot outlive its supervisor."""

import os
import shutil
import signal
import sys
import time
from threading import Thread

import msgspec
import structlog
import uvloop

from stilltrue_resolver import Refused, Unavailable, Unusable

from ... import logs
from ...errors import StillTrueError
from ..app import serve
from ..siblings import Siblings
from .supervisor import KILL_AFTER


def main() -> None:
    """Serve as the process that the first line of the input describes."""
    if not (line := sys.stdin.buffer.readline()):
        return
    siblings = msgspec.json.decode(line, type=Siblings)
    Thread(target=_stop_with_supervisor, args=[siblings.folder], daemon=True).start()
    logs.quiet_drivers()
    logs.configure(siblings.log_level)
    structlog.contextvars.bind_contextvars(process=siblings.number)
    try:
        uvloop.run(serve(siblings.settings, siblings=siblings))
    except (StillTrueError, Refused, Unavailable, Unusable) as error:
        siblings.error_file.write_text(str(error))  # the supervisor prints it, once for all
        sys.exit(1)


def _stop_with_supervisor(folder: str) -> None:
    """Wait for the input to close, which happens however the supervisor dies, and then stop."""
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(KILL_AFTER)
    os._exit(1)


if __name__ == "__main__":
    main()
