"""Turns a table's Debezium change topic into writes."""
