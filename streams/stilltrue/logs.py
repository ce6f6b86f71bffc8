"""Structured logs on standard error: readable text at a terminal, and JSON lines elsewhere."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import orjson

_in_own_client = ContextVar("in_own_client", default=False)
_kafka_log = logging.getLogger("stilltrue.kafka")  # at DEBUG, aiokafka's lines are let through


def configure(level: str = "info") -> None:
    """Send this process's logs to standard error, from `level` upwards."""
    import structlog  # slow to import, and only a worker logs
    from structlog import processors

    renderer: structlog.typing.Processor = processors.JSONRenderer(
        lambda event, **options: orjson.dumps(event, **options).decode()
    )
    if sys.stderr.isatty():
        # Rich tracebacks print local variables, which may hold users' stored text.
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            processors.add_log_level,
            processors.TimeStamper(fmt="iso"),
            processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    if level == "debug":
        logging.basicConfig(level=logging.INFO, force=True)
        _kafka_log.setLevel(logging.DEBUG)


def quiet_drivers() -> None:
    """Silence the Kafka and Redis libraries, which log every retry. We log each outage once."""
    logging.basicConfig(handlers=[logging.NullHandler()])


@contextmanager
def own_kafka_client() -> Iterator[None]:
    """Mark the block, and the tasks that it starts, as the work of one of our Kafka clients."""
    token = _in_own_client.set(True)
    try:
        yield
    finally:
        _in_own_client.reset(token)


def quiet_own_kafka_clients() -> None:
    """Drop the lines that aiokafka logs for our clients. Those for the application's own stay."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "aiokafka":  # a logger's filter does not see its children's
            logging.getLogger(name).addFilter(_is_wanted)


def _is_wanted(_: logging.LogRecord) -> bool:
    return not _in_own_client.get() or _kafka_log.isEnabledFor(logging.DEBUG)
