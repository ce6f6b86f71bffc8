"""The Prometheus metrics. Counters move once for each batch, and no label names a tenant."""

import os
from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

# Where this is set, the library keeps each process's counts in a file of that folder.
FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

disable_created_metrics()  # type: ignore[no-untyped-call]
_REGISTRY = CollectorRegistry()


def _counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(name, description, labels, namespace="stilltrue", registry=_REGISTRY)


# What this worker has done. Add them up over the workers.
APPLIED = _counter("applied", "Messages taken from a topic that changes state.", "topic")
ERASED_ON_ARRIVAL = _counter("erased_on_arrival", "Puts that an erase covered when they arrived.")
ANSWERED = _counter("answered", "Requests answered, over Kafka or HTTP.", "via")
TIMED_OUT = _counter("timed_out", "Requests that got the error behind or unavailable.")
STALE_HITS = _counter(
    "stale_hits", "Hits replaced or withheld, judged by one recall of each batch."
)
NOTICES = _counter("notices", "Notices that Kafka has.")
DEAD_LETTERS = _counter("dead_letters", "Messages that were refused, and kept as dead letters.")
WRITES_SET_ASIDE = _counter("writes_set_aside", "Writes that raised, or killed their workers.")
JOBS_SET_ASIDE = _counter("jobs_set_aside", "Background jobs that raised, or killed their workers.")
RESPONSES = _counter("http_responses", "HTTP responses.", "route", "status")
BARRIER_WAIT = Histogram(
    "stilltrue_barrier_wait_seconds",
    "From taking a request to answering it, for one request of each batch.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
    registry=_REGISTRY,
)

# The state of the whole deployment, read at each scrape. All workers report it: take the maximum.
_GAUGES = {  # the label and the description of each
    "reachable": ("server", "1 if this worker reaches the server, else 0."),
    "lag_messages": ("topic", "Messages that wait in a topic."),
    "lag_seconds": ("topic", "The age of the oldest message that waits."),
    "work_owed": ("due", "Notices, deadlines and erasures still to do."),
}


class Scrape:
    """The metrics of all a worker's processes, with each gauge's values by their label."""

    def __init__(self, pids: Mapping[int, int], **gauges: Mapping[str, float]) -> None:
        self._pids = pids
        self._gauges = gauges

    def encode(self) -> bytes:
        """Return the metrics in Prometheus's text format."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield every metric."""
        yield from _totals().collect()
        yield from self._process_metrics()
        for name, (label, description) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"stilltrue_{name}", description, labels=[label])
            for label_value, value in self._gauges.get(name, {}).items():
                gauge.add_metric([label_value], value)
            yield gauge

    def _process_metrics(self) -> Iterator[Metric]:
        """Yield the CPU time, memory and so on of each process, labelled with its number."""
        merged: dict[str, Metric] = {}
        for number, pid in self._pids.items():
            for metric in ProcessCollector(pid=partial(str, pid), registry=None).collect():
                for sample in metric.samples:
                    sample.labels["process"] = str(number)
                if merged.setdefault(metric.name, metric) is not metric:
                    merged[metric.name].samples += metric.samples
        yield from merged.values()


def answered_over_http() -> int:
    """Return how many requests the worker's processes have answered over HTTP."""
    return int(_totals().get_sample_value("stilltrue_answered_total", {"via": "http"}) or 0)


def _totals() -> CollectorRegistry:
    """Return the counts of all the worker's processes, including those that were replaced."""
    if FOLDER_VARIABLE not in os.environ:
        return _REGISTRY
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry
