"""What some work cost, read from the operating system."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from time import clock_gettime, perf_counter

import psutil


@dataclass
class Cost:
    count: int  # of messages
    seconds: float = 0
    cpu: dict[str, float] = field(default_factory=dict)  # seconds, by party

    @property
    def rate(self):
        return self.count / self.seconds

    def micros(self, *parties):
        """The CPU that these parties spent on one message."""
        return sum(self.cpu[party] for party in parties) / self.count * 1e6


@contextmanager
def metered(count, parties):
    """`parties` has the process ids of each."""
    cost = Cost(count)
    before = {party: _cpu(pids) for party, pids in parties.items()}
    began = perf_counter()
    yield cost
    cost.seconds = perf_counter() - began
    cost.cpu = {party: _cpu(pids) - before[party] for party, pids in parties.items()}


def _cpu(pids):
    """With children that have ended, such as Redis's rewrites of its log."""
    total = 0
    for pid in pids:
        times = psutil.Process(pid).cpu_times()
        # psutil counts in steps of 10 ms. This is the clock that `clock_getcpuclockid` names.
        own = clock_gettime(~pid << 3 | 2) if psutil.LINUX else times.user + times.system
        total += own + times.children_user + times.children_system
    return total
