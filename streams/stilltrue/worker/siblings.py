"""What the processes of one worker share: a listening socket, and a folder for their state."""

import os
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec
from msgspec import Struct

from ..admin import writability
from ..settings import Settings
from .watchdog import LIMIT


class Heartbeat(Struct):
    """What a process tells its siblings every second, once it has started."""

    pid: int
    at: float  # by the monotonic clock, which is the same for all processes of a machine
    refusals: list[tuple[float, str]]  # see `writability`


class Siblings(Struct):
    """One process's place among the processes of a worker. The supervisor sends it to each."""

    settings: Settings
    log_level: str
    folder: str
    listener: int | None  # the file descriptor of the socket
    number: int = 0

    @property
    def has_started(self) -> bool:
        """Whether this process, or one that it replaces, has ever started serving."""
        return self._heartbeat_file(self.number).exists()

    @property
    def error_file(self) -> Path:
        """Where this process leaves the reason why it needs an operator."""
        return Path(self.folder, f"error-{self.number}")

    def beat(self) -> None:
        """Write this process's heartbeat, and learn of the writes that Redis refused the others."""
        for heartbeat in self.heartbeats().values():
            writability.merge(heartbeat.refusals)
        heartbeat = Heartbeat(os.getpid(), monotonic(), list(writability.last_refusal))
        file = self._heartbeat_file(self.number)
        draft = file.with_suffix(".new")
        with suppress(FileNotFoundError):  # the folder goes when the supervisor does
            draft.write_bytes(msgspec.json.encode(heartbeat))
            draft.replace(file)

    def heartbeats(self) -> dict[int, Heartbeat]:
        """Return the last heartbeat of each process that has started, by its number."""
        heartbeats = {}
        for number in range(self.settings.processes):
            with suppress(FileNotFoundError):
                encoded = self._heartbeat_file(number).read_bytes()
                heartbeats[number] = msgspec.json.decode(encoded, type=Heartbeat)
        return heartbeats

    def find_stall(self) -> str | None:
        """Return a sentence that names a process which has fallen silent, or None."""
        for number, heartbeat in self.heartbeats().items():
            if monotonic() - heartbeat.at > LIMIT:
                return f"Stalled: process {number} has made no progress for {LIMIT} s."
        return None

    def _heartbeat_file(self, number: int) -> Path:
        return Path(self.folder, f"heartbeat-{number}")
