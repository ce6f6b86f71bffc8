"""Reads what is stored without a search, and takes it away."""
