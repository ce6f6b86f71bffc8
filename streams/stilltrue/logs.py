"""Structured logs on standard error: for people at a terminal, else JSON lines."""

import logging
import sys

import orjson


def configure(level: str = "info") -> None:
    import structlog  # slow to import, and only a worker logs
    from structlog import processors

    renderer: structlog.typing.Processor = processors.JSONRenderer(
        lambda event, **options: orjson.dumps(event, **options).decode()
    )
    if sys.stderr.isatty():
        # The plain formatter, since the rich one would print local variables, and so stored text.
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[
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


def quiet_drivers() -> None:
    """They log every retry; stilltrue reports each outage once, in its own words."""
    logging.basicConfig(handlers=[logging.NullHandler()])
