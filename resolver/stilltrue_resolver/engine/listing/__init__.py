"""Answers the requests that list what no index holds: facts, sources, tenants and exports."""

from .lister import Lister

__all__ = ["Lister"]
