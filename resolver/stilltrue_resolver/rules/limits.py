"""Every stated limit."""

MESSAGE_BYTES = 1_000_000
NESTING = 64
ID_BYTES = 512
ITEMS = 1_000  # candidates, premises or ids in one message
CHECK_VISITS = 10_000
HOURS_AHEAD = 24  # a date further ahead would pin its fact for ever
