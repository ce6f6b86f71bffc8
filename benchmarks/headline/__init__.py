"""The sections of the headline run, which together judge every goal."""

from . import costs, fanout, latency, peers

# `costs` leaves out Kafka's CPU, so it goes first, while the broker's JVM is still warming up.
# `peers` goes last, so that a time limit costs only the slowest peers' figures.
SECTIONS = {"costs": costs, "latency": latency, "fanout": fanout, "peers": peers}
