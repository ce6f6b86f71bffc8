"""`cached`: finds a question's connection, reuses or computes its answer, and stores the result."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from inspect import iscoroutine
from itertools import count
from typing import Any
from uuid import uuid4

from stilltrue_resolver import Checked, Json

from ...errors import InvalidMessage
from ..adapters.fields import instant
from ..connections import ConnectionMethods
from ..encoding import id_text, now, refusals, without_none
from ..premises import next_edition_date
from ..types import CachedAnswer
from ..use import AnswerFunction, AsyncUse
from .code import fingerprint
from .digests import digest
from .editions import reusable_trace, reuse_or_compute, value_of
from .options import ttl_seconds, validated_fields
from .single_flight import Attempt
from .tracing import Inherited, TracedUse

log = logging.getLogger("stilltrue")


@dataclass
class SyncAnswer:
    """Calls an answer function of the sync client with a sync `use`. It must never suspend."""

    __wrapped__: Callable[[Any, Any], Any]
    wrap_use: Callable[[AsyncUse], Any]

    def __call__(self, question: Any, use: AsyncUse) -> Any:
        value = self.__wrapped__(question, self.wrap_use(use))
        if iscoroutine(value):
            value.close()
            raise TypeError("`answer` is async; use AsyncStillTrue, or a plain function.")
        return value


class CacheMethods(ConnectionMethods):
    """The methods of `AsyncTenant` that cache answers, each of which is stored as a connection."""

    async def cached(
        self,
        question: Any,
        answer: AnswerFunction,
        *,
        conditions: Any = None,
        ttl: float | timedelta | None = None,
        **fields: Any,
    ) -> Any:
        """Return what `answer(question, use)` would return now, reusing a stored answer if it can.

        `answer` is your function. It searches, passes the hits through `use`, and then calls your
        model. It runs on every call. If each `use` gives it the same memories as last time, it is
        stopped at its last `use`, before the model call, and the stored answer is returned. An
        answer is reused only for the same function, so a new prompt computes it again.

        `conditions` is whatever else the answer depends on, such as a language. One answer is kept
        for each question and conditions. After `ttl`, in seconds or as a `timedelta`, it is
        computed again. Other keywords, such as `cost`, are stored as fields of its connection.

        An answer that cannot be stored is returned uncached, with a warning in the log. Raises
        whatever `answer` raises, and `InvalidMessage` if a keyword such as `max_age` looks like an
        option but is none.
        """
        options = {"conditions": conditions, "ttl": ttl, **fields}
        return (await self.cached_result(question, answer, **options)).value

    async def cached_result(
        self,
        question: Any,
        answer: AnswerFunction,
        *,
        conditions: Any = None,
        ttl: float | timedelta | None = None,
        **fields: Any,
    ) -> CachedAnswer:
        """Do what `cached` does, and also return whether it was a hit, and its connection."""
        inherited = fields.pop("_inherited", Inherited())  # from `TracedUse.cached`
        fields = validated_fields(fields)
        seconds, code = ttl_seconds(ttl), fingerprint(answer)
        key = digest([id_text(self._session.tenant), question, conditions or {}, code])
        purpose = {"receiving_use": question, "conditions": conditions}
        session, waits = self._session, count()
        while True:
            with Attempt(key, isinstance(answer, SyncAnswer), next(waits)) as attempt:
                started = now()  # the edition's date, so that an erase sent meanwhile covers it
                stored = await self._find_answer(question, conditions, code)
                date = next_edition_date(started, stored)
                use = TracedUse(session, self.cached_result, question, conditions, attempt.claim)
                use.inherited = inherited
                if outcome := await reuse_or_compute(use, answer, code, stored, seconds, date):
                    hit, changes, value = outcome
                    if hit:
                        assert stored and stored.connection
                        connection = stored.connection | changes
                        await session.report_reuse(stored.id)
                    else:
                        id = stored.id if stored else str(uuid4())
                        connection = without_none(id=id, **purpose) | _with_fields(changes, fields)
                    try:
                        if changes:
                            edition = connection | {"updated_at": date}
                            (connection,) = await session.put(
                                "connections", [edition], may_be_erased=True, defer=hit
                            )
                    except InvalidMessage as error:
                        log.warning("An answer was not cached: %s", error)
                        if stored:
                            await self.close(stored.id)
                        return CachedAnswer(value, hit, {"depends_on": use.premises})
                    return CachedAnswer(value_of(connection) if changes else value, hit, connection)
            await attempt.wait()

    async def _find_answer(self, question: Any, conditions: Any, code: str) -> Checked | None:
        """Return the question's open cached answer. Ignore connections stored with `conclude`."""
        answers = [
            checked
            for checked in await self.find(question, conditions)
            if checked.status != "closed" and (checked.connection or {}).get("cached")
        ]
        if len(answers) > 1:  # processes raced: keep the best answer, and close the others
            answers.sort(key=lambda c: (reusable_trace(c, code, None) is None, c.status != "valid"))
            for duplicate in answers[1:]:
                close = {"op": "close", "id": duplicate.id, "at": now()}
                await self._session.send("connections", [close], defer=True)
        return answers[0] if answers else None


def _with_fields(edition: Json, fields: Json) -> Json:
    """Add the caller's fields to an edition. Of `ttl` and `valid_until`, the earlier counts."""
    deadlines = [part["valid_until"] for part in (edition, fields) if part.get("valid_until")]
    with refusals():
        earliest = min(deadlines, key=lambda date: instant(date, "valid_until"), default=None)
    return fields | edition | without_none(valid_until=earliest)
