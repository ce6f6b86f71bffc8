"""A tenant, which puts the groups of methods together."""

from .cache.lookup import CacheMethods
from .episodes import AsyncEpisodes, AsyncQuestions
from .ledger import AsyncLedger
from .reading.export import ExportMethods
from .reading.facts import FactMethods
from .records import RecordMethods
from .session import Session, TenantSession
from .sources import AsyncSource, Kind
from .types import Id


class AsyncTenant(RecordMethods, FactMethods, ExportMethods, CacheMethods):
    """One user's, agent's or customer's memory. Get one from the client's `tenant` method.

    Nothing crosses from one tenant to another. `name` is the tenant's name, and `fact_key` says
    where a record's metadata names its fact. The attributes `episodes`, `questions` and `ledger`
    hold further methods.

    A write returns once Kafka has it, and a read waits until all earlier writes are applied. Any
    call may raise `Unreachable`, and any read `NoAnswer` or `Behind`.
    """

    def __init__(self, session: Session, name: Id) -> None:
        super().__init__(TenantSession(session, name))
        self.name = name
        self.fact_key = self._session.fact_key
        self.episodes = AsyncEpisodes(self._session)
        self.questions = AsyncQuestions(self._session)
        self.ledger = AsyncLedger(self._session)

    def source(self, id: Id, kind: Kind = "source") -> AsyncSource:
        """Return a source of this tenant's own, or with `kind` an authority or a model.

        Once it is published, this tenant no longer sees a shared one with the same id.
        """
        return AsyncSource(self._session, kind, id)
