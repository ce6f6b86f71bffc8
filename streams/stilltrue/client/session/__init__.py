"""How a client's methods reach its transport.

A client has one `Session`. Each tenant has a `TenantSession` on top of it, which is all that the
groups of a tenant's methods (records, connections, episodes and so on) share.
"""

from ..transport.base import log
from .shared import Session
from .tenant import RECEIPT_WAIT, TenantMethods, TenantSession, join_receipts

__all__ = ["RECEIPT_WAIT", "Session", "TenantMethods", "TenantSession", "join_receipts", "log"]
