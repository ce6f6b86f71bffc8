"""The sections of the headline run, which together judge every goal."""

from . import costs, fanout, latency, peers

# `costs` leaves out Kafka's CPU, so it goes first, while the broker's JVM is still warming up.
SECTIONS = {"costs": costs, "peers": peers, "latency": latency, "fanout": fanout}
