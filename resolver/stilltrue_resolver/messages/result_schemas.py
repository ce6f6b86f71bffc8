"""The shapes of results, receipts and notices.

The rules build these, the clients decode into them, and the HTTP spec is made from them.
"""

from typing import Any, TypeAlias

from msgspec import Struct

from .schemas import Status

Json: TypeAlias = dict[str, Any]


class Recall(Struct):
    """The result of a recall.

    `memories` holds the current versions, in the type that the hits came in. `promoted` lists the
    ids that the search did not find, `withheld` the hits that were dropped and why, and
    `untracked` the ids that no write has named. `superseded` is filled only if the chain was asked
    for, `premises` and `absences` only if the premises were, and `outcomes` only if they were.
    `basis` is `candidates` where another fact key grouped the hits, and else `table`.
    """

    memories: Any
    promoted: list[Any] = []
    withheld: list[Json] = []
    untracked: list[Any] = []
    superseded: list[Json] = []
    premises: list[Json] = []
    absences: list[Json] = []
    basis: str = "table"
    outcomes: list[Json] = []


class HistoryPage(Struct):
    """A page of versions or editions, newest first."""

    versions: list[Json]
    cursor: str | None


class Checked(Struct):
    """A connection's status, with its premises sorted into `changed`, `holding` and `unproven`.

    `connection` is its latest edition as it was stored, or None if it has no text. `notice_due`
    is true while the last notice does not say this status yet.
    """

    id: Any
    status: Status
    changed: list[Json] = []
    holding: list[Json] = []
    unproven: list[Json] = []
    connection: Json | None = None
    notice_due: bool = False

    @property
    def contribution(self) -> Any:
        """The stored conclusion, or None if the connection has no text."""
        return self.connection.get("contribution") if self.connection else None


class Checks(Struct):
    """The result of a check of connections."""

    connections: list[Checked]


class ConnectionPage(Checks):
    """A page of a tenant's connections."""

    cursor: str | None


class Impact(Struct):
    """A connection that a message would affect: its status before and after, and what breaks."""

    id: Any
    was: Status
    status: Status
    changed: list[Json] = []


class Impacts(Struct):
    """The result of an `impact` request."""

    connections: list[Impact]


class ErasedMessages(Struct):
    """For each message of an `erased` request, whether an erase covers it."""

    erased: list[bool]
    inferred: list[bool]  # only what is stored under its id shows that, and not the message
    may_have_fact: list[bool]  # it is not erased, and a version of its id may have a fact value


class Notice(Struct, kw_only=True):
    """A connection's new status or, if `status` is `potentially_relevant`, a match for an episode.

    Of a connection's notices, the one with the highest `sequence` is true. A match has none.
    """

    notice_id: str
    sequence: int = 0
    status: str
    tenant: str | int
    connection_id: Any = None
    changed: list[Json] = []
    holding: list[Json] = []
    unproven: list[Json] = []
    episode_id: Any = None
    change: Json | None = None
    why: Json | None = None
    present_situation: str | None = None


class Receipt(Struct):
    """The ids that an erase removed.

    `rewritten` lists those of `records` that have a later version, which stays. `copies` says
    where the text still lies, and by when it will be gone.
    """

    records: list[Any] = []
    rewritten: list[Any] = []
    connections: list[Any] = []
    episodes: list[Any] = []
    questions: list[Any] = []
    copies: list[Json] = []


class ReceiptPage(Receipt, kw_only=True):
    """One page of a receipt. Pages count from 1, and the last has `more` false."""

    page: int
    more: bool


RESULT_TYPES: dict[str, type[Struct]] = {
    "recall": Recall,
    "history": HistoryPage,
    "check": Checks,
    "list": ConnectionPage,
    "impact": Impacts,
    "erased": ErasedMessages,
}
