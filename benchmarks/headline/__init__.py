"""The sections of the headline run, which together judge every goal."""

from . import costs, fanout, latency, peers

SECTIONS = {"peers": peers, "costs": costs, "latency": latency, "fanout": fanout}
