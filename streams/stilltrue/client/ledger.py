"""A tenant's cost report: what reuse has saved, and what is not worth keeping."""

from collections import defaultdict

import msgspec

from stilltrue_resolver import Finding, Json, Reason, Stats, total

from .encoding import encode
from .session import TenantMethods
from .types import Id, When


class AsyncLedger(TenantMethods):
    """A tenant's report of what its memory costs and saves. Use it as `tenant.ledger`."""

    async def reused(self, connection: Id, *, at: When | None = None) -> None:
        """Report that a connection was used again at `at`, by default now.

        `cached` and `use.connection` report their own reuses.
        """
        await self._session.send_op("episodes", "reused", at, connection_id=connection)

    async def stats(self, *, audience: Id | None = None) -> Stats:
        """Return what reuse saved and what maintenance cost, in total and for each receiving use.

        Episodes that were kept for an `audience` count only if you name it.
        """
        await self._session.shared.send_deferred()
        page = await self._session.ask_pages("uses", size=None, op="stats", audience=audience)
        by_use: dict[bytes, list[Json]] = defaultdict(list)
        for figures in page["uses"]:  # one use may appear on several pages
            by_use[encode(figures["receiving_use"])].append(figures)
        uses = [by_use[use][0] | total(by_use[use]) for use in sorted(by_use)]
        return msgspec.convert(page | {"total": total(uses), "uses": uses}, Stats)

    async def review(
        self,
        *,
        reason: Reason | None = None,
        unused_days: int | None = None,
        expiring_days: int | None = None,
        unverified_days: int | None = None,
        audience: Id | None = None,
        close: bool = False,
    ) -> list[Finding]:
        """Return the connections and episodes that may not be worth keeping, each with its reasons.

        `reason` selects those with that reason. `unused_days` and `unverified_days` say how long
        something may go without reuse or verification, and `expiring_days` how soon an expiry must
        be to count. `audience` is as for `stats`. With `close=True`, all that it returns is closed.
        """
        await self._session.shared.send_deferred()
        page = await self._session.ask_pages(
            "findings",
            op="review",
            reason=reason,
            unused_days=unused_days,
            expiring_days=expiring_days,
            unverified_days=unverified_days,
            audience=audience,
        )
        findings = msgspec.convert(page["findings"], list[Finding])
        for kind in ("connection", "episode") if close else ():
            # Date each close as the edition that was reviewed, so that a newer edition stays open.
            closes = [
                {"op": "close", "id": f.id, "at": f.updated_at} for f in findings if f.kind == kind
            ]
            await self._session.send(f"{kind}s", closes)
        return findings
