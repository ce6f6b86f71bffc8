"""Chooses fact keys for records that have none, and moves records between keys."""
