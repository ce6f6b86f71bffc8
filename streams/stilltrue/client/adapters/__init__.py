"""Turns the caller's own hits into records and back. It imports no library before the caller."""
