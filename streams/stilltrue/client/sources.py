"""Publishes, withdraws and erases a source, authority or model."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Literal, get_args

from stilltrue_resolver import Json, Receipt, canonical

from ..errors import InvalidMessage
from .adapters.chunks import ChunkedEdition, Chunks
from .adapters.fields import Fields
from .encoding import encode, or_now, without_none
from .session import RECEIPT_WAIT, TenantSession
from .types import Edition, Id, When

Kind = Literal["source", "authority", "model"]


class AsyncSource:
    """A document, authority or model that conclusions can depend on.

    Get one from the `source` method of the client, to share it with all tenants, or of a tenant.
    """

    def __init__(self, session: TenantSession, kind: Kind, id: Id) -> None:
        self._session = session
        self._identity: Json = {"tenant": session.tenant, "kind": kind, "id": id}

    async def publish(
        self,
        version: str | int | None = None,
        *,
        parts: Mapping[str, Any] | None = None,
        summary: str | None = None,
        at: When | None = None,
    ) -> Edition:
        """Make this the current edition, and return it.

        `version` is its label, by default a hash of `parts`. `parts` maps the name of each of its
        parts to that part's text, of which only a hash is sent. Connections that depend on an
        earlier edition reopen, unless they name a part that is unchanged. `summary` says what
        changed, and is matched against open episodes. `at` is its date, by default now.

        Raises `InvalidMessage` if you give neither `version` nor `parts`, and `Erased` if `at`
        lies before an erase that covers the source.
        """
        change = self.draft(version, parts=parts) | without_none(summary=summary)
        change["changed_at"] = or_now(at)
        if at is not None:
            self._session.shared.encode_write("changes", change)  # refuse an invalid one first
            await self._session.refuse_erased("changes", [change])
        await self._session.send("changes", [change])
        return _as_edition(change)

    async def publish_chunks(
        self,
        chunks: Any,
        *,
        fields: Fields | None = None,
        summary: str | None = None,
        at: When | None = None,
    ) -> ChunkedEdition:
        """Publish a chunked document, and return the edition with chunks to put in your store.

        `chunks` is the whole document: a list of strings, of a known library's documents or nodes,
        or of dicts that `fields` describes. Each becomes a part. `summary` and `at` are as for
        `publish`. Raises `InvalidMessage` if a chunk has no text.
        """
        document = Chunks(chunks, fields, self._session.fact_key, part_hash)
        edition = await self.publish(document.version, parts=document.parts, summary=summary, at=at)
        return document.stamped(self._identity, edition, or_now(at))

    async def current(self) -> Edition | None:
        """Return the current edition, or None if there is none or the source was withdrawn.

        A tenant that has no source of its own by this id gets the shared one's.
        """
        change = (await self._session.ask(**self._lookup(self._identity["kind"])))["current"]
        return _as_edition(change) if change else None

    async def delete(self, *, at: When | None = None) -> None:
        """Withdraw the source as of `at`, by default now.

        Until a later edition, its chunks are withheld and the premises that name it are broken.
        Raises `InvalidMessage` if the id is published only under another `kind`.
        """
        published = await self._published_kinds()
        await self._session.send("changes", [self._identity | {"op": "delete", "at": or_now(at)}])
        self._refuse_wrong_kind(published)

    async def forget(self, *, wait: float = RECEIPT_WAIT) -> Receipt:
        """Withdraw the source, erase every connection drawn from it, and return the receipt.

        For a shared source this happens in every tenant. `wait` is as for a tenant's `forget`, and
        the error as for `delete`. A tenant's own source takes with it the chunks that are stored as
        its records, and the receipt lists them.
        """
        published = await self._published_kinds()
        receipt = await self._session.erase("changes", self._identity, wait)
        if not receipt.connections:
            self._refuse_wrong_kind(published)
        return receipt

    def draft(
        self, version: str | int | None = None, *, parts: Mapping[str, Any] | None = None
    ) -> Json:
        """Return the change that `publish` would send, without sending it.

        Pass it to a tenant's `impact` to see which connections it would reopen.
        """
        if version is None and parts is None:
            raise InvalidMessage("An edition needs a `version`, or `parts` to derive one from.")
        hashes = None if parts is None else {name: part_hash(part) for name, part in parts.items()}
        label = part_hash(hashes) if version is None else version
        return self._identity | without_none(version=label, parts=hashes)

    async def _published_kinds(self) -> list[str]:
        """Return the kinds under which this id has a current edition; none if no worker answers."""
        lookups = ((self._session.tenant, self._lookup(kind)) for kind in get_args(Kind))
        pages = await self._session.shared.try_asking(lookups)
        return [page["current"]["kind"] for page in pages if page and page["current"]]

    def _lookup(self, kind: str) -> Json:
        return {"op": "editions", "kind": kind, "id": self._identity["id"], "limit": 1}

    def _refuse_wrong_kind(self, published: list[str]) -> None:
        if published and self._identity["kind"] not in published:
            raise InvalidMessage(
                f"{self._identity['id']!r} is published with `kind={published[0]!r}`, so this did "
                "nothing to it. Give that `kind`."
            )


def _as_edition(change: Json) -> Edition:
    return Edition(change["kind"], change["id"], change["version"], change.get("parts") or {})


def part_hash(part: Any) -> str:
    """Return the hash that stands for a part's text in an edition."""
    return sha256(part if isinstance(part, bytes) else canonical(encode(part))).hexdigest()[:16]
