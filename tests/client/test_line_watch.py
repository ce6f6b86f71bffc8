"""Watching a function's lines changes nothing that the function can see."""

import inspect
import sys
from threading import Thread

from stilltrue.client.cache.lines import LineWatch


def test_what_another_thread_assigns_during_the_callback_is_kept():
    price, tracer = "old", sys.gettrace()

    def fetch():
        nonlocal price
        price = "new"

    def before_line(frame):
        if frame.f_locals["price"] == "old" and not fetcher.ident:
            fetcher.start()
            fetcher.join()

    fetcher, watch = Thread(target=fetch), LineWatch(before_line)
    sys.settrace(None)  # under a coverage tool it would watch nothing
    try:
        watch.start([inspect.currentframe()])
        watch.stop()
        assert sys.gettrace() is None
    finally:
        sys.settrace(tracer)
    assert price == "new"
