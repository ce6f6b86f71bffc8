"""The client for programs without asyncio.

Each class wraps its async twin, whose transport blocks instead of suspending. A coroutine therefore
runs to its end on the caller's thread. The docstrings are taken from the twins.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from stilltrue_resolver import Json, Notice

from .async_client import AsyncStillTrue
from .cache.lookup import SyncAnswer
from .episodes import AsyncEpisodes, AsyncQuestions
from .handlers.jobs import AsyncJob, BaseJob, Decision
from .handlers.registration import HandlerMethods
from .handlers.runner import Handler
from .ledger import AsyncLedger
from .session import Session
from .sources import AsyncSource, Kind
from .tenant import AsyncTenant
from .transport.thread import ThreadTransport, TransportThread, finish, iterate
from .types import CachedAnswer, FactHook, Id
from .use import AsyncUse

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """Return a method that runs this async method of the wrapped object to its end."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self._inner, *args, **kwargs))

    return call


def _documented_by(twin: type) -> Callable[[type[T]], type[T]]:
    """Give a class, and each public member that has no docstring, that of its async twin."""

    def decorate(cls: type[T]) -> type[T]:
        cls.__doc__ = cls.__doc__ or twin.__doc__
        for name, member in vars(cls).items():
            if not name.startswith("_") and not member.__doc__:
                member.__doc__ = getattr(twin, name).__doc__
        return cls

    return decorate


class _Wrapper(Generic[T]):
    def __init__(self, inner: T) -> None:
        self._inner = inner


@_documented_by(AsyncSource)
class Source(_Wrapper[AsyncSource]):
    publish = _blocking(AsyncSource.publish)
    publish_chunks = _blocking(AsyncSource.publish_chunks)
    current = _blocking(AsyncSource.current)
    delete = _blocking(AsyncSource.delete)
    forget = _blocking(AsyncSource.forget)

    def draft(
        self, version: str | int | None = None, *, parts: Mapping[str, Any] | None = None
    ) -> Json:
        return self._inner.draft(version, parts=parts)


@_documented_by(AsyncUse)
class Use(_Wrapper[AsyncUse]):
    __call__ = _blocking(AsyncUse.__call__)
    get = _blocking(AsyncUse.get)
    facts = _blocking(AsyncUse.facts)
    connection = _blocking(AsyncUse.connection)

    @property
    def premises(self) -> list[Json]:
        return self._inner.premises

    def premise(self, *premises: Json) -> None:
        self._inner.premise(*premises)

    def cached(self, question: Any, answer: Callable[[Any, "Use"], T], **options: Any) -> T:
        return cast(T, finish(self._inner.cached(question, SyncAnswer(answer, Use), **options)))


@_documented_by(AsyncEpisodes)
class Episodes(_Wrapper[AsyncEpisodes]):
    keep = _blocking(AsyncEpisodes.keep)
    keep_all = _blocking(AsyncEpisodes.keep_all)
    correct = _blocking(AsyncEpisodes.correct)
    verify = _blocking(AsyncEpisodes.verify)
    close = _blocking(AsyncEpisodes.close)
    forget = _blocking(AsyncEpisodes.forget)
    check = _blocking(AsyncEpisodes.check)
    check_all = _blocking(AsyncEpisodes.check_all)
    all = _blocking(AsyncEpisodes.all)
    connection_matches = _blocking(AsyncEpisodes.connection_matches)
    sample = _blocking(AsyncEpisodes.sample)
    feedback = _blocking(AsyncEpisodes.feedback)


@_documented_by(AsyncQuestions)
class Questions(_Wrapper[AsyncQuestions]):
    propose = _blocking(AsyncQuestions.propose)
    judge = _blocking(AsyncQuestions.judge)
    test = _blocking(AsyncQuestions.test)
    adopt = _blocking(AsyncQuestions.adopt)
    withdraw = _blocking(AsyncQuestions.withdraw)
    forget = _blocking(AsyncQuestions.forget)
    all = _blocking(AsyncQuestions.all)


@_documented_by(AsyncLedger)
class Ledger(_Wrapper[AsyncLedger]):
    reused = _blocking(AsyncLedger.reused)
    stats = _blocking(AsyncLedger.stats)
    review = _blocking(AsyncLedger.review)


@_documented_by(AsyncTenant)
class Tenant:
    def __init__(self, inner: AsyncTenant) -> None:
        self._inner = inner
        self.name = inner.name
        self.fact_key = inner.fact_key
        self.episodes = Episodes(inner.episodes)
        self.questions = Questions(inner.questions)
        self.ledger = Ledger(inner.ledger)

    remember = _blocking(AsyncTenant.remember)
    remember_all = _blocking(AsyncTenant.remember_all)
    track = _blocking(AsyncTenant.track)
    backfill = _blocking(AsyncTenant.backfill)
    current = _blocking(AsyncTenant.current)
    recall = _blocking(AsyncTenant.recall)
    get = _blocking(AsyncTenant.get)
    facts = _blocking(AsyncTenant.facts)
    export = _blocking(AsyncTenant.export)
    history = _blocking(AsyncTenant.history)
    delete = _blocking(AsyncTenant.delete)
    delete_all = _blocking(AsyncTenant.delete_all)
    retract = _blocking(AsyncTenant.retract)
    move = _blocking(AsyncTenant.move)
    forget = _blocking(AsyncTenant.forget)
    conclude = _blocking(AsyncTenant.conclude)
    conclude_all = _blocking(AsyncTenant.conclude_all)
    check = _blocking(AsyncTenant.check)
    check_all = _blocking(AsyncTenant.check_all)
    find = _blocking(AsyncTenant.find)
    why = _blocking(AsyncTenant.why)
    connections = _blocking(AsyncTenant.connections)
    close = _blocking(AsyncTenant.close)
    impact = _blocking(AsyncTenant.impact)

    def source(self, id: Id, kind: Kind = "source") -> Source:
        return Source(self._inner.source(id, kind))

    def cached(
        self,
        question: Any,
        answer: Callable[[Any, Use], T],
        *,
        conditions: Any = None,
        ttl: float | timedelta | None = None,
        **fields: Any,
    ) -> T:
        result = self.cached_result(question, answer, conditions=conditions, ttl=ttl, **fields)
        return cast(T, result.value)

    def cached_result(
        self,
        question: Any,
        answer: Callable[[Any, Use], Any],
        *,
        conditions: Any = None,
        ttl: float | timedelta | None = None,
        **fields: Any,
    ) -> CachedAnswer:
        options = {"conditions": conditions, "ttl": ttl, **fields}
        return finish(self._inner.cached_result(question, SyncAnswer(answer, Use), **options))


@_documented_by(AsyncJob)
class Job(BaseJob):
    def __init__(self, job: AsyncJob, session: Session) -> None:
        super().__init__(job.checked)
        job._bind(AsyncTenant(session, job.tenant.name))  # to a session that blocks
        self._inner = job
        self.tenant = Tenant(job.tenant)
        self.use = Use(job.use)

    def recompute(self, answer: Callable[[Any, Use], Any]) -> Decision:
        return finish(self._inner.recompute(SyncAnswer(answer, Use)))


@_documented_by(AsyncStillTrue)
class StillTrue(HandlerMethods):
    """The client for programs without asyncio. Threads may share one, and it survives a fork.

    `address` is Kafka's `host:port` list, a worker's `http://` URL, a file such as
    `sqlite:///memory.db`, or `memory://`, which keeps its data in this process. The last two need
    no servers. `timeout` is how many seconds a read may wait for earlier writes, or a write for a
    file's lock. `reply_to` names a topic of this program's own for results, which saves a busy
    program from reading those of others. Any other setting, such as `prefix` or `fact_key`, is a
    keyword. What you leave out comes from the environment, such as `STILLTRUE_ADDRESS`.

    `fact_of(text, known)` chooses the key of each record that is written without one, or returns
    `None`. It may be async, and `chat_hook` makes one. `known` lists up to 50 of the tenant's
    current records, each with its key as `fact`. If it raises, the write raises and stores nothing.

    Raises `BadSettings` if a setting is malformed. It connects on first use. Close it with
    `close`, or use it in a `with` block.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float = 30,
        reply_to: str | None = None,
        fact_of: FactHook | None = None,
        **settings: Any,
    ) -> None:
        self._inner = AsyncStillTrue(
            address, timeout=timeout, reply_to=reply_to, fact_of=fact_of, **settings
        )
        super().__init__()
        self._thread = TransportThread(self._inner._new_transport)
        transport = ThreadTransport(self._thread, blocking=True)
        self.session = self._inner.session = self._inner.session.with_transport(transport)

    def tenant(self, name: Id) -> Tenant:
        return Tenant(self._inner.tenant(name))

    def source(self, id: Id, kind: Kind = "source") -> Source:
        return Source(self._inner.source(id, kind))

    tenants = _blocking(AsyncStillTrue.tenants)
    restore = _blocking(AsyncStillTrue.restore)

    def notices(self, *, from_start: bool = False) -> Generator[Notice, None, None]:
        return iterate(self._inner.notices(from_start=from_start))

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Run the registered handlers until Ctrl-C, or until `until()` returns true.

        Plain handlers run in threads. Raises `RuntimeError` if there is no handler.
        """

        async def main() -> None:
            session = self.session.with_transport(ThreadTransport(self._thread, blocking=False))
            running = asyncio.create_task(self._run(session))
            try:
                while not running.done() and not await asyncio.to_thread(until):
                    await asyncio.wait([running], timeout=0.05)
            finally:
                running.cancel()
                with suppress(asyncio.CancelledError):
                    await running

        asyncio.run(main())

    def close(self) -> None:
        self._thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adapt(self, handler: Handler, concurrency: int) -> Handler:
        """Run a plain handler in a thread, and give it a `Job` in place of an `AsyncJob`."""
        threads = ThreadPoolExecutor(concurrency)

        def in_thread(event: AsyncJob | Notice) -> Any:
            argument = Job(event, self.session) if isinstance(event, AsyncJob) else event
            return asyncio.wrap_future(threads.submit(handler, argument))

        return handler if inspect.iscoroutinefunction(handler) else in_thread
