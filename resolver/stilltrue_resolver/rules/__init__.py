"""The contract as pure functions. No I/O, and no clock but the one passed in."""
