"""Measures elapsed time, and the CPU time of several processes."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import clock_gettime, perf_counter

import psutil


@dataclass
class Cost:
    """The time that some messages took, and the CPU that each party spent on them."""

    count: int  # of messages
    seconds: float = 0
    cpu: dict[str, float] = field(default_factory=dict)  # seconds, by party

    @property
    def rate(self):
        """Messages a second."""
        return self.count / self.seconds

    def micros(self, *parties):
        """Return the microseconds of CPU that these parties spent on one message."""
        return sum(self.cpu[party] for party in parties) / self.count * 1e6


@contextmanager
def metered(count, parties):
    """Yield a `Cost` that is filled in after the block.

    `parties` maps names to process ids. This process is one more party, the "observer".
    """
    cost = Cost(count)
    before = {party: _cpu(pids) for party, pids in parties.items()}
    observer, began = _process_cpu(psutil.Process()), perf_counter()
    yield cost
    cost.seconds = perf_counter() - began
    cost.cpu["observer"] = _process_cpu(psutil.Process()) - observer
    cost.cpu |= {party: _cpu(pids) - before[party] for party, pids in parties.items()}


def _cpu(pids):
    """Return the CPU seconds of these processes and their descendants, ended ones included."""
    total = 0
    for parent in map(psutil.Process, pids):
        for process in parent, *parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess, OSError):  # it has just ended
                total += _process_cpu(process)
    return total


def _process_cpu(process):
    times = process.cpu_times()
    # psutil counts in steps of 10 ms. This is the clock that `clock_getcpuclockid` names.
    own = clock_gettime(~process.pid << 3 | 2) if psutil.LINUX else times.user + times.system
    return own + times.children_user + times.children_system
