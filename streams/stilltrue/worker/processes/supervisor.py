"""Starts a worker's processes, replaces one that dies, and stops them all together."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from stilltrue_resolver import Unusable

from ... import metrics
from ...http.address import OFF, Address
from ...settings import Settings
from ..app import STOP_SIGNALS, STOP_WITHIN
from ..service import log
from ..siblings import Siblings

KILL_AFTER = STOP_WITHIN + 2  # seconds that a process has to stop by itself

_REPLACE_AFTER = 1  # seconds


async def supervise(settings: Settings, log_level: str) -> None:
    """Run the processes until SIGINT or SIGTERM. Raises `Unusable` if one needs an operator."""
    signalled = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    with _temporary_folder() as folder, ExitStack() as listening:
        listener = None
        if settings.http != OFF:
            listener = listening.enter_context(Address.parse(settings.http).socket()).fileno()
        siblings = Siblings(settings, log_level, folder, listener)
        runs = [_keep_running(replace(siblings, number=n)) for n in range(settings.processes)]
        tasks = [asyncio.create_task(run) for run in (*runs, signalled.wait())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        listening.close()  # so that callers are refused, not kept waiting, once the others close it
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    if not signalled.is_set():
        done.pop().result()


async def _keep_running(siblings: Siblings) -> None:
    """Run one process, and replace it whenever it dies, unless that could not help."""
    while True:
        process = await _launch(siblings)
        try:
            status = await process.wait()
        finally:
            await _stop(process)
        if siblings.error_file.exists():
            raise Unusable(siblings.error_file.read_text())
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        if not siblings.has_started:
            raise Unusable(f"Process {siblings.number} ended before it had started: {cause}.")
        # The wait comes first, since a signal to the whole group may yet reach the supervisor.
        await asyncio.sleep(_REPLACE_AFTER)
        log.warning("process ended; replacing it", process=siblings.number, cause=cause)


async def _launch(siblings: Siblings) -> Process:
    """Start a process. Its input stays open for as long as the supervisor lives."""
    inherited = {metrics.FOLDER_VARIABLE: siblings.folder, "PYTHONPATH": os.pathsep.join(sys.path)}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", f"{__package__}.child"),
        stdin=PIPE,
        env=os.environ | inherited,
        pass_fds=() if siblings.listener is None else (siblings.listener,),
        # Ctrl-C reaches the whole group, and would give a traceback while a process is starting.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    assert process.stdin
    process.stdin.write(msgspec.json.encode(siblings) + b"\n")
    return process


async def _stop(process: Process) -> None:
    """Ask a process to stop, and kill it if it does not."""
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), KILL_AFTER)
        except TimeoutError:
            process.kill()
            await process.wait()


def _temporary_folder() -> TemporaryDirectory[str]:
    try:
        return TemporaryDirectory(prefix="stilltrue-")
    except OSError as error:
        raise Unusable(
            f"Several processes need a temporary folder. Set TMPDIR to a writable one: {error}"
        ) from None
