"""Keeps a tenant's facts apart by LangGraph namespace."""

from typing import Any

from ..client.adapters.fields import VALIDITY, namespaced, with_fact
from ..client.adapters.libraries import LangGraphItem
from ..client.fact_keys.moving import as_written
from ..client.namespaces import note_id, notes_fact
from ..client.sync_client import Tenant


def note(tenant: Tenant, namespace: tuple[str, ...]) -> None:
    """Record that the tenant has facts in a namespace. An erased note still counts."""
    if not tenant.history(id=(id := note_id(namespace)), limit=1):
        tenant.remember(None, id=id, fact=notes_fact(tenant.fact_key))


def split(tenant: Tenant, fact: Any) -> None:
    """Move each item's versions from a fact that spans namespaces to its own namespace's fact.

    Left there, one namespace's write would supersede another's, and none would supersede them.
    A version is put again under its own id and date, so what ended it still covers it.
    """
    moved, deleted = [], []
    for version in tenant.history(fact=fact):
        location = LangGraphItem.split_id(version["id"])
        if location and "metadata" in version and "fact_in_namespace" not in version:
            record = as_written(version)
            note(tenant, location[0])
            own_fact = namespaced(fact, location[0])
            metadata = with_fact(version["metadata"], own_fact, tenant.fact_key)
            moved.append(record | {"metadata": metadata, "fact_in_namespace": fact})
            if version["standing"] == "deleted":
                deleted.append(record)
    if moved:
        tenant.remember_all(dict.fromkeys(VALIDITY) | record for record in moved)
    for record in deleted:  # a delete of the old fact, unlike one of the id, no longer covers it
        standings = {old["updated_at"]: old["standing"] for old in tenant.history(id=record["id"])}
        if standings[record["updated_at"]] != "deleted":
            tenant.delete(record["id"], at=record["updated_at"])
