"""Wrappers that keep the table in step with a store. Each module needs the extra of its name."""
